//! The paper's own figures, from the authors' results release.

use super::*;

fn published(lab: &Lab, flags: &str) -> Value {
    let release = shared("reference/published-results").display().to_string();
    summary(lab, &format!("{release} {}", flags.replace("RELEASE", &release)))
}

#[test]
#[ignore = "needs the authors' results release in ../shared"]
fn every_published_rate_cost_and_interval_is_computed() {
    let lab = Lab::new();
    let stated = std::fs::read_to_string(shared("reference/published-results/summary.json")).unwrap();
    let stated: Value = serde_json::from_str(&stated).unwrap();
    for flags in ["", "--pairs RELEASE/pairs.json"] {
        let (ours, mut rates) = (published(&lab, flags), 0);
        for (setting, board) in stated["settings"].as_object().unwrap() {
            for theirs in board["rows"].as_array().unwrap() {
                let ours = row(&ours, setting, theirs["method"].as_str().unwrap());
                let names = "model_id role successes runs score cost_usd successes_by_repeat source_split";
                assert_eq!(fields(ours, names), fields(theirs, names));
                let hundredths = |row: &Value, end: usize| (row["ci95"][end].as_f64().unwrap() * 100.0).round() as i64;
                assert!((0..2).all(|end| hundredths(ours, end).abs_diff(hundredths(theirs, end)) <= 124), "{ours}");
                rates += 1;
            }
        }
        assert_eq!(rates, 14);
        let names = "records release findings/best_type3_ssr_percent findings/mean_type2_cost_reduction_percent \
                     findings/type2_type3_spearman_rho type1/0/score type1/3/score";
        assert_eq!(fields(&ours, names), fields(&stated, names));
    }
}

#[test]
#[ignore = "needs the authors' results release in ../shared"]
fn the_release_settles_no_order() {
    let lab = Lab::new();
    for (policy, rho) in [("core-cases", "0.9747"), ("all-cases", "0.1481"), ("all-non-error", "-0.2962")] {
        let found = &published(&lab, &format!("--pass-policy {policy}"))["findings"];
        assert_eq!(format!("{:.4}", found["type2_type3_spearman_rho"].as_f64().unwrap()), rho);
        assert_eq!(found["type2_type3_spearman_ci95"], Value::Null);
    }
    let ours = published(&lab, "--pairs RELEASE/pairs.json");
    assert_eq!(ours["findings"]["type2_type3_spearman_ci95"], json!([-0.5643, 0.9747]));
    let pairs = |setting: &str| ours["settings"][setting]["comparisons"].as_array().unwrap();
    assert!(pairs("type2").iter().chain(pairs("type3")).all(|pair| pair["p_adjusted"].as_f64().unwrap() > 0.05));
    let pair = pairs("type3").iter().find(|pair| pair["a"] == "GPT-5.5" && pair["b"] == "No control").unwrap();
    assert_eq!(fields(pair, "difference p_value tasks_needed"), json!([6.17, 0.4765625, 262]));
    assert_eq!(pairs("type3").len(), 21);
}
