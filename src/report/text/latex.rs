//! The tables that a paper needs, as LaTeX to `\input`. No name can make a command, a cell or a row of its own.

use crate::report::summary::{GroupSummary, Summary};
use crate::report::tables::{self, Table};
use crate::util::text::one_line;

const PREAMBLE: &str = r"% Tables by looparena, for \input. Load graphicx to shrink the wide ones, and booktabs for its rules.
\providecommand{\toprule}{\hline}
\providecommand{\midrule}{\hline}
\providecommand{\bottomrule}{\hline}
\providecommand{\resizebox}[3]{#3}
";

pub fn latex(summary: &Summary) -> String {
    let mut parts = vec![PREAMBLE.to_owned()];
    parts.extend(summary.groups().flat_map(|group| of_group(group, summary)));
    for set in &summary.question_sets {
        parts.extend(tables::questions(set, &summary.type1).map(|table| float(&table, &set.conclusion)));
        parts.extend(tables::question_comparisons(set).map(|table| float(&table, "Type I.")));
    }
    parts.extend(tables::agreements(&summary.rank_agreements).map(|table| float(&table, "")));
    parts.join("\n")
}

fn of_group(group: &GroupSummary, summary: &Summary) -> Vec<String> {
    let title = format!("{}{}", group.title, tables::simulated_mark(group.simulated));
    let facts = [tables::scoring_sentence(group, summary.scoring())].into_iter().chain(tables::unscored(group));
    let facts = facts.chain(tables::findings(group)).chain(tables::provenance_lines(group, summary));
    let mut parts = vec![facts.map(|fact| format!("% {}\n", one_line(&fact, usize::MAX))).collect()];
    for board in group.settings.values() {
        let caption = format!("{title}. {} {}", board.conclusion, group.notes.join(" "));
        parts.extend(tables::leaderboard(board).map(|table| float(&table, &caption)));
        let others =
            [tables::comparisons(board, group.simulated), tables::credit_and_cost(board), tables::differences(board)];
        let others = others.into_iter().flatten().chain(tables::splits(board));
        parts.extend(others.map(|table| float(&table, &format!("{}, {title}.", board.label))));
    }
    parts
}

fn float(table: &Table, more_caption: &str) -> String {
    let row = |cells: Vec<String>| cells.join(" & ") + " \\\\\n";
    let header = row(table.columns.iter().map(|column| escaped(&column.header)).collect());
    let cell = |(column, text): (&tables::Column, &str)| if column.is_numeric { figure(text) } else { escaped(text) };
    let body: String = (0..table.row_count()).map(|place| row(table.row(place).map(cell).collect())).collect();
    let alignments: String = table.columns.iter().map(|column| if column.is_numeric { 'r' } else { 'l' }).collect();
    let short_caption = escaped(&table.caption);
    let caption = escaped(&format!("{}. {more_caption}", table.caption));
    let notes = escaped(&table.notes.join(" "));
    format!(
        r"\begin{{table}}[htbp]
\centering\small
\caption[{short_caption}]{{{caption}}}
\medskip
\resizebox{{\ifdim\width>\linewidth\linewidth\else\width\fi}}{{!}}{{%
\begin{{tabular}}{{{alignments}}}
\toprule
{header}\midrule
{body}\bottomrule
\end{{tabular}}}}
\par\smallskip{{\footnotesize\raggedright {notes}\par}}
\end{{table}}
"
    )
}

/// With a true minus sign, and a dash in a range of ranks.
fn figure(text: &str) -> String {
    let word = |word: &str| match word.split_once('-') {
        Some(("", "")) => "--".into(),
        Some(("", number)) => format!("$-${}", escaped(number)),
        Some((from, to)) => format!("{}--{}", escaped(from), escaped(to)),
        None => escaped(word),
    };
    text.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for c in one_line(text, usize::MAX).chars() {
        match c {
            '\\' => escaped += r"\textbackslash{}",
            '^' => escaped += r"\textasciicircum{}",
            '~' => escaped += r"\textasciitilde{}",
            '<' => escaped += r"\textless{}",
            '>' => escaped += r"\textgreater{}",
            '|' => escaped += r"\textbar{}",
            '"' => escaped += "''",
            '{' | '}' | '$' | '&' | '#' | '_' | '%' => escaped.extend(['\\', c]),
            // After a row's end these would be its arguments, and a backtick makes ligatures.
            '[' | ']' | '*' | '`' => escaped.extend(['{', c, '}']),
            '-' if escaped.ends_with('-') => escaped += "{}-",
            // The bar of a race's evidence is for a terminal.
            '\u{2500}'..='\u{25ff}' => {}
            _ if c.is_ascii() || (('À'..='ÿ').contains(&c) && !"ÐðÞþ".contains(c)) => escaped.push(c),
            // pdfLaTeX stops at a character that its fonts lack.
            _ => escaped += &format!("(U+{:04X})", u32::from(c)),
        }
    }
    escaped
}
