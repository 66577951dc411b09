//! What `run --dry-run` says of cost, time and the gap that a panel can find.

use crate::race::add_tasks;
use crate::support::*;

/// The two sums of the last line on cost.
fn cost(ran: &Ran) -> [f64; 2] {
    sums(ran.out.lines().take_while(|line| !line.starts_with("Time ")).last().unwrap())
}

fn sums(line: &str) -> [f64; 2] {
    let sums = line.split(' ').filter_map(|word| word.strip_prefix('$')?.parse().ok());
    Vec::from_iter(sums).try_into().unwrap_or_else(|_| panic!("{line}"))
}

/// A scripted reply has ten tokens, so a call of `cheap` costs $0.25.
fn priced(lab: &Lab) {
    let price = |(model, usd): (&str, u32)| format!("[models.\"mock/{model}\"]\ninput = 0\noutput = {usd}\n");
    lab.write("prices.toml", [("cheap", 25_000), ("dear", 250_000)].map(price).concat());
}

#[test]
fn with_no_pilot_it_prices_two_lengths_of_a_run_and_says_what_cannot_be_found() {
    let server = Server::start(competent);
    let lab = Lab::with(&server);
    add_tasks(&lab, 0..4);
    let dry_run = "run tasks --worker dashscope/qwen3.7-plus --controller none --controller fixed --dry-run -o out";
    let ran = lab.run(dry_run).ok().says("no gap: with 4 tasks").says("at least 6 tasks");
    let [low, high] = cost(&ran);
    let in_the_paper = 12.0 * (2.01 + 5.58);
    assert!(low < in_the_paper / 2.0 && (high / in_the_paper - 2.0).abs() < 0.01, "{low} to {high}");
    let short = ran.out.lines().find(|line| line.starts_with("Cost ")).unwrap();
    let uncached: f64 = (0..20).map(|turn| (f64::from(3000 + 1000 * turn) * 0.4 + 500.0 * 1.6) / 1e6).sum();
    assert!((sums(short)[1] - 2.0 * 24.0 * uncached).abs() < 0.01, "{short}");
    assert!(short.ends_with("for 24 runs, if a run takes 20 Worker turns"), "{short}");
    ran.says("hours, with 4 at once, if runs are as long as the paper's (about 90 to 260 turns)").says("--pilot DIR");
    lab.run(&format!("{dry_run} --race")).ok().says("no gap that holds beyond its own 4 tasks").says("which takes -k");
    lab.run(&format!("{dry_run} --race -k 1")).ok().says("no gap: 4 rounds are too few");
    lab.run(&format!("{dry_run} --max-cost 1")).ok().says("the cap is likely to stop it first");

    add_tasks(&lab, 4..27);
    lab.run(dry_run).ok().says("a gap of about 22 points or more");
    let [fixed, race] = ["", "--race"].map(|flag| cost(&lab.run(&format!("{dry_run} -k 10 {flag}")).ok()));
    assert!(race[0] < fixed[0] / 2.0 && race[1] == fixed[1], "{race:?} {fixed:?}");
    lab.run("run t --worker mock/worker --dry-run")
        .ok()
        .says("unknown, with no price for mock/worker")
        .says("one method");
    for number in 0..27 {
        let file = format!("tasks/t{number}/task.toml");
        lab.write(&file, format!("{}\n[metadata]\nfamily = 'f{}'\n", lab.read(&file), number % 8));
    }
    let five = "--controller mock/a --controller mock/b --controller mock/c";
    lab.run(&format!("{dry_run} {five}")).ok().says("no gap: with 8 families of tasks").says("at least 9 families");
    assert!(server.count() == 0 && !lab.path("out").exists());
}

#[test]
fn a_pilots_tokens_are_priced_at_each_new_methods_own_prices() {
    let lab = Lab::with(&Server::start(competent));
    priced(&lab);
    add_tasks(&lab, 0..10);
    let run = "run tasks --prices prices.toml --sandbox host";
    lab.run(&format!("{run} --include 't[0-3]' --worker mock/cheap --controller mock/cheap -k 1 -o pilot")).ok();
    // A run has four calls of its Worker, two of its Reporter and two of its Controller.
    for (models, usd_per_run) in [
        ("--worker mock/cheap --controller mock/cheap", 2.0),
        ("--worker mock/cheap --controller mock/dear", 6.5),
        ("--worker mock/dear --controller mock/cheap", 15.5),
    ] {
        let ran = lab.run(&format!("{run} {models} --dry-run --pilot pilot")).ok().says("the pilot runs in pilot");
        let [low, high] = cost(&ran);
        assert!(((low * high).sqrt() / (30.0 * usd_per_run) - 1.0).abs() < 0.01 && high < 2.0 * low, "{low} to {high}");
        assert!(!ran.says("second").out.contains("paper"));
    }
    // No control takes two calls, and the pilot has no such run.
    let [low, high] = cost(&lab.run(&format!("{run} --worker mock/cheap --dry-run --pilot pilot")).ok());
    assert!((low..high).contains(&15.0) && high > 4.0 * low, "{low} to {high}");

    lab.run(&format!("{run} --worker nop --pilot pilot")).exits(2).says("--dry-run");
    lab.run(&format!("{run} --worker nop --dry-run --pilot tasks")).exits(1).says("cannot use --pilot");
    lab.run("run t --worker nop --sandbox host -k 1 -o idle").ok();
    lab.run(&format!("{run} --worker nop --dry-run --pilot idle")).exits(1).says("no finished run that called a model");
}
