//! Seeded panels with a known truth: do the tests and the intervals hold their stated levels?

use fastrand::Rng;

use super::*;

/// Fewer than a report takes, so that these tests are quick in a debug build.
const FEW_DRAWS: usize = 200;

/// The percentage of `trials` panels in which each event happens.
fn how_often<const N: usize>(trials: usize, mut events: impl FnMut(&mut Rng) -> [bool; N]) -> [f64; N] {
    let mut rng = Rng::with_seed(SEED);
    let seen: Vec<_> = (0..trials).map(|_| events(&mut rng)).collect();
    std::array::from_fn(|event| round(percent(seen.iter().filter(|trial| trial[event]).count(), trials).unwrap(), 1))
}

fn runs(rng: &mut Rng, chances: &[f64], repeats: usize) -> Vec<Vec<bool>> {
    chances.iter().map(|&chance| (0..repeats).map(|_| rng.f64() < chance).collect()).collect()
}

fn sample(rng: &mut Rng, chances: &[f64], repeats: usize) -> Sample {
    Sample::of_tasks("", &runs(rng, chances, repeats))
}

/// Chances from 0 to 1 whose mean is `rate`. Near either end most tasks are sure, and a few are not.
fn chances(rng: &mut Rng, tasks: usize, rate: f64) -> Vec<f64> {
    (0..tasks).map(|_| rng.f64().powf(1.0 / rate - 1.0)).collect()
}

fn compare(a: &Sample, b: &Sample) -> PairedDifference {
    PairedDifference::of(a, b, 1, FEW_DRAWS).unwrap()
}

/// With too few draws for an interval.
fn p_value(a: &Sample, b: &Sample) -> f64 {
    PairedDifference::of(a, b, 1, 1).unwrap().p_value
}

fn holds([low, high]: Interval, truth: f64) -> bool {
    (low..=high).contains(&truth)
}

#[test]
fn the_interval_of_a_rate_covers_it_at_every_size_and_rate() {
    for (tasks, trials) in [(4, 2_000), (27, 400), (250, 100)] {
        for rate in [2.0, 20.0, 98.0] {
            let covered = how_often(trials, |rng| {
                let chances = chances(rng, tasks, rate / 100.0);
                [1, 3].map(|repeats| holds(rate_interval(&sample(rng, &chances, repeats), FEW_DRAWS).unwrap(), rate))
            });
            println!("{tasks} tasks at {rate}%, {trials} panels: covered with one repeat and three {covered:?}%");
            // Two standard errors of the simulation below 95%.
            let least = 95.0 - 2.0 * (95.0 * 5.0 / trials as f64).sqrt();
            assert!(covered.iter().all(|&share| share >= least));
        }
    }
}

#[test]
fn the_paired_test_holds_its_level_and_finds_a_real_difference() {
    let [false_alarms, among_three, finds] = how_often(1_000, |rng| {
        let chances: Vec<_> = (0..27).map(|_| 0.7 * rng.f64()).collect();
        let raised: Vec<_> = chances.iter().map(|chance| chance + 0.3).collect();
        let [a, b, c, better] = [&chances, &chances, &chances, &raised].map(|chances| sample(rng, chances, 3));
        let all = [p_value(&a, &b), p_value(&a, &c), p_value(&b, &c)];
        [all[0] <= LEVEL, holm(&all).iter().any(|&p| p <= LEVEL), p_value(&better, &a) <= LEVEL]
    });
    println!("false alarms {false_alarms}%, among three pairs {among_three}%, finds {finds}%");
    assert!((1.0..=5.0).contains(&false_alarms) && (1.0..=5.0).contains(&among_three) && finds > 90.0);
}

#[test]
fn missing_runs_and_unequal_repeats_raise_no_false_alarms() {
    let false_alarms = how_often(1_000, |rng| {
        let chances = chances(rng, 27, 0.3);
        let with_gaps = [(); 2].map(|()| {
            let mut tasks = runs(rng, &chances, 3);
            tasks.iter_mut().for_each(|runs| runs.retain(|_| rng.f64() > 0.2));
            Sample::of_tasks("", &tasks)
        });
        let unequal = [1, 10].map(|repeats| sample(rng, &[0.05; 27], repeats));
        [with_gaps, unequal].map(|[a, b]| p_value(&a, &b) <= LEVEL)
    });
    println!("false alarms with a fifth of the runs missing, and with one repeat against ten: {false_alarms:?}%");
    assert!(false_alarms.iter().all(|&share| share <= 5.0));
}

#[test]
fn the_interval_of_a_difference_covers_it_and_little_else() {
    for (tasks, rate, gain) in [(4, 0.2, 10.0), (27, 0.02, 2.0), (27, 0.02, 20.0), (27, 0.2, 10.0), (100, 0.2, 6.0)] {
        let [once, thrice, far] = how_often(300, |rng| {
            let chances = chances(rng, tasks, rate);
            let raised: Vec<_> =
                chances.iter().map(|chance| chance + (1.0 - chance) * gain / 100.0 / (1.0 - rate)).collect();
            let [once, thrice] = [1, 3]
                .map(|repeats| compare(&sample(rng, &raised, repeats), &sample(rng, &chances, repeats)).interval());
            [holds(once, gain), holds(thrice, gain), holds(thrice, gain - 35.0)]
        });
        println!("a gain of {gain} over {rate} on {tasks} tasks: covered {once}% and {thrice}%, 35 points less {far}%");
        assert!(once >= 93.0 && thrice >= 93.0 && (tasks < 6 || far < 5.0));
    }
}

#[test]
fn families_as_the_unit_raise_no_false_alarms_about_repositories_in_general() {
    const TASKS_IN_A_FAMILY: usize = 15;
    for families in [8, 20] {
        let [as_tasks, as_families, covered] = how_often(500, |rng| {
            // Each method suits some repositories, and neither is better on the whole. The true rate is 35%.
            let [a, b] = [(); 2].map(|()| {
                let chances: Vec<_> = (0..families).flat_map(|_| [0.1 + 0.5 * rng.f64(); TASKS_IN_A_FAMILY]).collect();
                runs(rng, &chances, 2)
            });
            let by_family = |tasks: &[Vec<bool>]| {
                let family =
                    |tasks: &[Vec<bool>]| Cluster(tasks.iter().map(|runs| TaskScores(vec![runs.clone()])).collect());
                Sample::new("", vec![Stratum::new("", tasks.chunks(TASKS_IN_A_FAMILY).map(family).collect())])
            };
            let as_tasks = p_value(&Sample::of_tasks("", &a), &Sample::of_tasks("", &b));
            let [a, b] = [by_family(&a), by_family(&b)];
            [as_tasks <= LEVEL, p_value(&a, &b) <= LEVEL, holds(rate_interval(&a, FEW_DRAWS).unwrap(), 35.0)]
        });
        println!("{families} families: false alarms {as_tasks}% by task, {as_families}% by family; covered {covered}%");
        assert!(as_tasks > 14.0 && as_families <= 6.0 && covered >= 93.0);
    }
}

#[test]
fn ranges_of_ranks_and_corrected_intervals_hold_for_all_methods_at_once() {
    const GAINS: [f64; 4] = [0.3, 0.15, 0.14, 0.0];
    let pairs = [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]];
    let [all_hold, some_narrow, all_cover] = how_often(300, |rng| {
        let chances: Vec<_> = (0..27).map(|_| 0.7 * rng.f64()).collect();
        let methods = GAINS.map(|gain| sample(rng, &chances.iter().map(|chance| chance + gain).collect::<Vec<_>>(), 3));
        let found = pairs.map(|[a, b]| PairedDifference::of(&methods[a], &methods[b], 6, 1_000).unwrap());
        let adjusted = holm(&found.each_ref().map(|pair| pair.p_value));
        let significant = (0..pairs.len()).filter(|&pair| adjusted[pair] <= LEVEL);
        let wins: Vec<_> = significant
            .map(|pair| if found[pair].points() > 0.0 { pairs[pair] } else { [pairs[pair][1], pairs[pair][0]] })
            .collect();
        let covers = |pair: usize| {
            let [a, b] = pairs[pair];
            holds(found[pair].adjusted_interval(adjusted[pair]), 100.0 * (GAINS[a] - GAINS[b]))
        };
        let ranges = [0, 1, 2, 3].map(|method| rank_range(&method, 4, &wins));
        [
            (1..).zip(ranges).all(|(rank, [best, worst])| (best..=worst).contains(&rank)),
            ranges[3][0] > 1,
            (0..pairs.len()).all(covers),
        ]
    });
    println!(
        "all four true ranks are in their ranges {all_hold}%, and the last is known not to be first {some_narrow}%"
    );
    println!("all six corrected intervals cover the truth at once {all_cover}%");
    assert!(all_hold >= 95.0 && all_cover >= 95.0 && some_narrow > 80.0);
}

#[test]
fn the_tasks_needed_find_a_gap_of_the_margin() {
    let [finds] = how_often(300, |rng| {
        let mut panel = |tasks: usize, gain: f64| {
            let chances: Vec<_> = (0..tasks).map(|_| 0.7 * rng.f64()).collect();
            let raised: Vec<_> = chances.iter().map(|chance| chance + gain).collect();
            PairedDifference::of(&sample(rng, &raised, 3), &sample(rng, &chances, 3), 1, 1).unwrap()
        };
        let needed = panel(27, 0.0).tasks_needed(10.0).unwrap();
        [panel(needed as usize, 0.1).p_value <= LEVEL]
    });
    println!("a panel of the size that a first one asked for finds the gap {finds}%");
    assert!((65.0..=90.0).contains(&finds));
}
