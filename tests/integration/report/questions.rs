//! Reports on Type I results.

use super::*;

/// A letter for each question: `r` right, `w` wrong, `i` invalid, `e` a failed request.
fn answers(lab: &Lab, model: &str, marks: &str, more: Value) {
    let record = |(number, mark): (usize, char)| {
        let prediction = match mark {
            'r' => json!("A"),
            'w' => json!("B"),
            _ => Value::Null,
        };
        let (id, error) = (format!("type1_{number:04}"), (mark == 'e').then_some("timed out"));
        json!({"id": id, "prediction": prediction, "ideal": "A", "correct": mark == 'r', "error": error}).to_string()
            + "\n"
    };
    lab.write(&format!("q/{model}.jsonl"), (1..).zip(marks.chars()).map(record).collect::<String>());
    let mut summary =
        json!({"model": format!("mock/{model}"), "items": marks.len(), "correct": marks.matches('r').count()});
    summary.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    lab.write(&format!("q/{model}.summary.json"), summary.to_string());
}

#[test]
fn accuracy_is_tested_in_pairs_and_withheld_after_an_error() {
    let lab = Lab::with(&Server::start(models));
    answers(&lab, "down", "rrrrrrrrre", json!({}));
    answers(&lab, "good", "rrrrrrrrrw", json!({"cost_usd": 0.5}));
    answers(&lab, "hasty", "rwwwwwwiiw", json!({}));
    panel(&lab, "out", "--controller mock/good --controller mock/hasty").ok();
    let found = summary(&lab, "q out");
    let of = |place: usize| fields(&found["type1"][place], "method score invalid_rate rank cost_usd");
    assert_eq!(of(0), json!(["mock/down", null, 0.0, null, null]));
    assert_eq!(of(1), json!(["mock/good", 90.0, 0.0, 1, 0.5]));
    assert_eq!(of(2), json!(["mock/hasty", 10.0, 20.0, 2, null]));
    assert_eq!(fields(&found["question_sets"][0]["comparisons"][0], "difference p_value"), json!([-80.0, 2.0 / 256.0]));
    assert_eq!(fields(&found["rank_agreements"][0], "between/0 spearman_rho"), json!(["Type I", 1.0]));
    for format in ["table", "md", "html"] {
        lab.run(&format!("report q --format {format}")).ok().says("Contract Accuracy").says("90.00%").says("withheld");
    }
}

#[test]
fn other_questions_are_kept_apart() {
    let lab = Lab::new();
    answers(&lab, "a", "rrw", json!({"questions_hash": "one"}));
    answers(&lab, "b", "rww", json!({"questions_hash": "one"}));
    answers(&lab, "c", "rrw", json!({"questions_hash": "two"}));
    answers(&lab, "d", "rr", json!({"questions_hash": "one"}));
    answers(&lab, "e", "rrw", json!({"questions_hash": "one", "shuffled": true}));
    let found = summary(&lab, "q");
    assert_eq!(
        Value::from_iter((0..5).map(|place| found["type1"][place]["question_set"].clone())),
        json!([1, 1, 2, 3, 4])
    );
}

#[test]
fn a_repeated_or_lost_answer_is_named() {
    let lab = Lab::new();
    answers(&lab, "a", "rrw", json!({}));
    lab.edit("q/a.jsonl", "type1_0003", "type1_0001");
    lab.run("report q/a.jsonl").exits(1).says("a.jsonl, line 3: it repeats the id \"type1_0001\" of line 1");
    answers(&lab, "a", "rrw", json!({"items": 4}));
    lab.run("report q/a.summary.json").exits(1).says("has `items` 4, but the records of q/a.jsonl give 3");
}
