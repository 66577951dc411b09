//! `--author`

use super::*;

const ANSWER: &str = "the first long line that the solution writes down\nand the second one, which is just as long\n\
    and a third line, so that two are not most of it\nand a fourth line, to the same end as that\n";

#[test]
fn an_author_with_no_key_is_refused_before_any_work() {
    let project = Project::of_scripts();
    project.run("mine repo -o tasks --author openai/gpt-5.5").exits(1).says("OPENAI_API_KEY");
    project.run("mine repo -o tasks --max-cost 1").exits(2).says("--author");
    assert!(!project.path("tasks").exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn an_authors_text_is_labelled_checked_and_held_to_the_cap() {
    let server = Server::start(|request| {
        let copy: Vec<_> = ANSWER.lines().take(2).collect();
        let text = match request.text().contains("answer.txt") {
            true => format!("Write `{}`.", copy.join("` and `")),
            false => "A word is missing from its file.".into(),
        };
        say(&text).using(json!({"prompt_tokens": 1_000_000, "completion_tokens": 0}))
    });
    let project = Project::of_scripts_in(Lab::with(&server));
    project.write("prices.toml", "[models.\"mock/author\"]\ninput = 1.0\noutput = 1.0\n");
    let thin = project.commit("wip", &[("one.txt", "one\n"), ("tests/one.sh", "grep -qx one one.txt\n")]);
    project.commit("Write it down", &[("answer.txt", ANSWER), ("tests/answer.sh", "[[ -f answer.txt ]]")]);
    let newest = project.add_word("two");

    let flags = format!("repo {WITH_RUNNER} --author mock/author --prices prices.toml");
    project.run(&format!("mine {flags} -o tasks --max-cost 0.5")).exits(1).says("reaches --max-cost");
    assert_eq!(server.count(), 1);
    assert!(server.requests()[0].text().contains("+grep -qx two two.txt"));
    let funnel = project.mine(&flags);
    assert_eq!([&funnel["written"], &dropped(&funnel)], [&json!([thin]), &json!({"leak": 1})]);
    assert_eq!(server.count(), 3);
    assert!(project.read(&format!("tasks/{newest}/instruction.md")).contains("A word is missing from its file."));
    let label = "instruction_source = \"model-written\"\ninstruction_author = \"mock/author\"";
    assert!(project.read(&format!("tasks/{newest}/task.toml")).contains(label));
}
