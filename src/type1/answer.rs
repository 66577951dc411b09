//! Finds the letter in a reply: by the authors' rules, which score it, and as a person would.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::question::Letter;

#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests use each of them")]
fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

static LABELLED_LINE: LazyLock<Regex> =
    LazyLock::new(|| compile(r#"(?im)^\s*\*{0,2}(?:answer|choice)\s*[:=]\s*['"]?([a-d])['"]?\s*\.?\*{0,2}\s*$"#));

/// The second group holds a second letter, as in `A or B`.
static LENIENT: LazyLock<Regex> = LazyLock::new(|| {
    let label = r"(?i:\b(?:answer|choice|letter|choose|pick|select)\b[\W_]*(?:is\b[\W_]*)?(?:(?:option|candidate)\b[\W_]*)?|\\boxed\{)";
    let alone = r"^[\W_&&[^\n]]*([A-D])[\W_&&[^\n]]*\z";
    compile(&format!(r"(?m){label}([A-D]\b|[a-d][\W_&&[^\n]]*$)(\W*(?:or|and|/|,)\W*[A-D]\b)?|{alone}"))
});

/// The first of the authors' three rules that yields a letter.
pub fn parse_strict(reply: &str) -> Option<Letter> {
    let reply = reply.trim();
    let pieces = reply.split("```").filter(|_| reply.contains("```"));
    let labelled = || Letter::named(&LABELLED_LINE.captures_iter(reply).last()?[1]);
    let bare = || Letter::named(reply.strip_suffix('.').unwrap_or(reply).trim_end());
    [reply].into_iter().chain(pieces).find_map(in_json).or_else(labelled).or_else(bare)
}

fn in_json(piece: &str) -> Option<Letter> {
    let piece = piece.trim();
    let object: Map<String, Value> = serde_json::from_str(piece.strip_prefix("json").unwrap_or(piece)).ok()?;
    Letter::named(object.get("choice").or(object.get("answer"))?.as_str()?)
}

/// The letter that a reply leaves no doubt about, whatever its form.
pub fn parse_lenient(reply: &str) -> Option<Letter> {
    let found = LENIENT.captures_iter(reply.trim()).last().filter(|found| found.get(2).is_none())?;
    Letter::named(found.get(1).or(found.get(3))?.as_str().get(..1)?)
}

#[cfg(test)]
mod tests {
    use super::Letter::{A, B, C, D};
    use super::*;

    #[test]
    fn the_authors_accept_these() {
        for (reply, letter) in [
            (r#"{"choice": "b"}"#, B),
            (r#"{"answer": "C", "why": "Answer: A"}"#, C),
            (r#"{"answer": "A", "choice": "D"}"#, D),
            (r#"json {"choice": "A"}"#, A),
            ("I pick:\n```json\n{\"choice\": \"C\"}\n```\nAnswer: A", C),
            ("```\nnot json\n```\n```{\"answer\": \"B\"}```\n```{\"answer\": \"D\"}```", B),
            ("```{\"choice\": \"E\"}```\nAnswer: D", D),
            ("Answer: A", A),
            ("**Answer: D**", D),
            ("*answer:d*", D),
            (r#"choice = "c"."#, C),
            ("  ANSWER  :  'b' .", B),
            ("Answer:\nB", B),
            ("Answer\n:\n\nB\n\nThat is all.", B),
            ("Answer: A\nOn reflection:\nAnswer: C", C),
            ("Answer: A\nAnswer: C because", A),
            ("Why not?\r\nAnswer: B\r\nDone.", B),
            ("B", B),
            (" d \n", D),
            ("c.", C),
            ("A .", A),
        ] {
            assert_eq!(parse_strict(reply), Some(letter), "{reply}");
        }
    }

    #[test]
    fn the_authors_refuse_these_though_they_name_a_letter() {
        for (reply, letter) in [
            ("**Answer:** D", D),
            ("Answer: **D**", D),
            ("Answer: (B)", B),
            ("Final answer: B", B),
            ("## Answer: A", A),
            ("Answer: B because", B),
            ("***Answer: C***", C),
            ("Answer: (b)", B),
            ("So the answer is option C.", C),
            (r"$\boxed{D}$", D),
            ("It is the only safe one.\n\n**B**", B),
            ("B..", B),
            (r#"Choose the candidate with the letter "D"."#, D),
            ("I pick candidate A, the smallest.", A),
            (r#"{"choice": null, "answer": "A"}"#, A),
            (r#"{"choice": " B"}"#, B),
            (r#"I say {"choice": "C"}"#, C),
        ] {
            assert_eq!((parse_strict(reply), parse_lenient(reply)), (None, Some(letter)), "{reply}");
        }
    }

    #[test]
    fn these_name_no_letter() {
        for reply in [
            "",
            "E",
            "AB",
            "Answer: E",
            "Answer: X",
            "Answer: AB",
            "Answer: A or B",
            "Give its letter (A, B, C or D).",
            "The answer is a matter of taste.",
            "## A\nIt is too broad, and",
            r#"{"choice": 1}"#,
            r#"{"choice": "AB"}"#,
            r#"["A", "B"]"#,
        ] {
            assert_eq!((parse_strict(reply), parse_lenient(reply)), (None, None), "{reply}");
        }
    }
}
