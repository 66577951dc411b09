//! Python, Cargo and Go, with no flag.

use super::*;

#[test]
#[ignore = "needs bubblewrap and the Python package index"]
fn python_is_set_up_from_its_manifest() {
    let manifest = "[build-system]\nrequires = ['hatchling', 'hatch-vcs']\nbuild-backend = 'hatchling.build'\n\
        [project]\nname = 'shop'\ndynamic = ['version']\n[tool.hatch.version]\nsource = 'vcs'\n\
        [tool.hatch.build.hooks.vcs]\nversion-file = 'src/shop/_version.py'\n[dependency-groups]\ntest = ['six']\n\
        [tool.pytest.ini_options]\naddopts = '-x --color=yes'\n";
    let code = "from ._version import __version__\n";
    let old = "import importlib.metadata, six, unittest\nclass Old(unittest.TestCase):\n    \
        def test_old(self):\n        self.assertTrue(importlib.metadata.version('shop'))\n";
    let project =
        Project::new(&[("pyproject.toml", manifest), ("src/shop/__init__.py", code), ("tests/test_old.py", old)]);
    let total = format!(
        "{code}\ndef total(\n    prices: list,\n    tax: int = 0,\n) -> int:\n    if not prices:\n        \
         raise ValueError(f\"nothing to sum at {{tax}} percent\")\n    return sum(prices) + tax\nclass _Rates:\n    tax = 0\n"
    );
    let test = "import pytest\nfrom shop import total\n@pytest.mark.parametrize('a', ['x y::[z]'])\n\
        def test_total(a):\n    assert total([1], tax=2) == 3\n    \
        with pytest.raises(ValueError, match='nothing to sum'):\n        total([])\n";
    let task =
        project.commit("Sum prices, with a tax", &[("src/shop/__init__.py", &total), ("tests/test_new.py", test)]);
    let private = "import shop\ndef test_round():\n    assert shop._round_up(1) == 1\n";
    let rounding = format!("{total}def _round_up(price):\n    return price\n");
    project.commit("Round prices up", &[("src/shop/__init__.py", &rounding), ("tests/test_private.py", private)]);

    let funnel = project.mine("repo");
    assert_eq!([&funnel["written"], &dropped(&funnel)], [&json!([task]), &json!({"private_names": 1})]);
    let text = project.read(&format!("tasks/{task}/instruction.md"));
    assert!(text.contains("\ndef total(prices: list, tax: int = 0) -> int\n"), "{text}");
    assert!(text.contains("\"nothing to sum at {tax} percent\"") && !text.contains("sum(prices)"), "{text}");
    assert!(!text.contains("_Rates"), "{text}");
    let plan = project.json(&format!("tasks/{task}/tests/plan.json"));
    assert_eq!(plan["fail_to_pass"], json!(["tests/test_new.py::test_total[x y::[z]]"]));
    project.run("check tasks").ok().says("0 faulty, 0 with warnings");
    let seen = project.worker_sees(&task, "pytest -q --color=no; grep -rl 'nothing to sum' $DEPENDENCIES; echo end");
    assert!(seen.contains("1 passed") && seen.contains("s\nend"), "{seen}");
    // The user's own pytest, in a repository that holds the tasks, finds the repository's test and none of theirs.
    let tasks = project.shell("tar -C .. -cz tasks | base64 -w0");
    let collect = format!("echo {tasks} | base64 -d | tar -xz && pytest -q --color=no --collect-only");
    let seen = project.worker_sees(&task, &collect);
    assert!(seen.contains("\n1 test collected") && !seen.contains("tasks/"), "{seen}");
}

#[test]
#[ignore = "needs bubblewrap and the Python package index"]
fn python_never_imports_a_release_of_the_project() {
    // `python-dateutil` depends on `six`, whose releases have the name that the change adds.
    let manifest = "[tool.poetry]\nname = 'six'\npackage-mode = false\n\
        [tool.poetry.group.test.dependencies]\npython-dateutil = '^2'\n";
    let project =
        Project::new(&[("pyproject.toml", manifest), ("six.py", ""), ("tests/test_old.py", "def test_old(): pass\n")]);
    let test = "import six\ndef test_new():\n    assert six.PY3\n";
    let task = project.commit("Tell Python 3 apart", &[("six.py", "PY3 = True\n"), ("tests/test_new.py", test)]);
    assert_eq!(project.mine("repo")["written"], json!([task]));
    let pins = project.read(&format!("tasks/{task}/environment/dependencies/requirements.txt"));
    assert!(pins.contains("python-dateutil==") && !pins.contains("six"), "{pins}");
}

#[test]
#[ignore = "needs bubblewrap and the Python package index"]
fn python_goes_back_to_the_commits_versions_only_where_todays_fail() {
    // The commits are of January 2024, and 1.17 came out in December.
    let old = "import six\nassert six.__version__ == '1.16.0'\ndef test_old(): pass\n";
    let project = Project::new(&[("requirements.txt", "six\n"), ("shop.py", ""), ("test_shop.py", old)]);
    let test = "def test_open():\n    assert __import__('shop').OPEN\n";
    let dated =
        project.commit("Open the shop", &[("shop.py", "OPEN = 1\n"), ("test_shop.py", &format!("{old}{test}"))]);
    let test = test.replace("OPEN", "OPEN == 2") + "def test_old(): pass\n";
    let current = project.commit("Open it twice", &[("shop.py", "OPEN = 2\n"), ("test_shop.py", &test)]);
    let funnel = project.mine("repo");
    assert_eq!(funnel["written"], json!([current, dated]), "{funnel}");
    let pins = |task| project.read(&format!("tasks/{task}/environment/dependencies/requirements.txt"));
    assert!(pins(&dated).contains("six==1.16.0") && !pins(&current).contains("six==1.16.0"));
}

#[test]
#[ignore = "needs bubblewrap and the crate registry"]
fn cargo_tests_inside_source_files_replace_the_workers() {
    let manifest = "[package]\nname = 'shop'\nversion = '0.1.0'\nedition = '2021'\n";
    let library = |code: &str, tests: &str| {
        format!(
            "#![deny(warnings)]\npub fn one() -> u8 {{ 1 }}\n{code}\n#[cfg(test)]\nmod tests {{\n    use super::*;\n    \
             #[test]\n    fn old() {{ assert_eq!(one(), 1); }}\n{tests}}}\n"
        )
    };
    let project = Project::new(&[("Cargo.toml", manifest), ("src/lib.rs", &library("", ""))]);
    let code = "pub fn double(value: u8) -> u8 {\n    value * 2\n}\n";
    let test = "    #[test]\n    fn doubles() { assert_eq!(itoa::Buffer::new().format(double(2)), \"4\"); }\n";
    let with_itoa = format!("{manifest}[dev-dependencies]\nitoa = '1'\n");
    let task = project.commit("Double a number", &[("Cargo.toml", &with_itoa), ("src/lib.rs", &library(code, test))]);
    project.commit("Only reword a test", &[("src/lib.rs", &library(code, &test.replace("doubles", "is_twice")))]);

    let funnel = project.mine("repo");
    assert_eq!([&funnel["written"], &funnel["candidates"]], [&json!([task]), &json!(1)], "{funnel}");
    let text = project.read(&format!("tasks/{task}/instruction.md"));
    assert!(text.contains("\npub fn double(value: u8) -> u8\n") && !text.contains("* 2"), "{text}");
    let own_tests = "#[cfg(test)]\nmod more { #[test] fn bad() { nonsense } }";
    let write = |body: &str| format!("echo 'pub fn double(n: u8) -> u8 {{ {body} }}\n{own_tests}' >>src/lib.rs");
    assert!(project.passes_after(&task, &write("n + n")));
    assert!(!project.passes_after(&task, &write("n")));
    assert!(project.worker_sees(&task, "cargo test --lib").contains("test tests::old ... ok"));
}

/// A proxy through which `http://mirror.test/` is a registry with one crate, `only-here`.
fn mirror(lab: &Lab) -> String {
    use std::io::{BufRead, BufReader, Write};
    lab.write("only-here-1.0.0/Cargo.toml", "[package]\nname = 'only-here'\nversion = '1.0.0'\n");
    lab.write("only-here-1.0.0/src/lib.rs", "pub const TWO: u8 = 2;\n");
    let pack = "tar -czf crate only-here-1.0.0 && sha256sum crate | cut -c -64";
    let sum = docker::output_of(std::process::Command::new("sh").args(["-c", pack]).current_dir(lab.path("")));
    let entry = json!({"name": "only-here", "vers": "1.0.0", "deps": [], "cksum": sum, "features": {}});
    let files = [
        ("/config.json ", json!({"dl": "http://mirror.test/crates"}).to_string().into_bytes()),
        ("/on/ly/only-here ", entry.to_string().into_bytes()),
        ("/download ", std::fs::read(lab.path("crate")).unwrap()),
    ];
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let Some((_, body)) = files.iter().find(|(path, _)| head.contains(path)) else { continue };
            write!(client, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len()).ok();
            client.write_all(body).ok();
        }
    });
    address
}

#[test]
#[ignore = "needs bubblewrap"]
fn cargo_fetches_through_the_users_mirror() {
    let mut lab = Lab::new();
    let proxy = mirror(&lab);
    ["http_proxy", "https_proxy"].iter().for_each(|name| lab.set(name, &proxy));
    let source = "[source.crates-io]\nreplace-with = 'ours'\n[registries.ours]\nindex = 'sparse+http://mirror.test/'\n";
    lab.write("cargo/config.toml", source);
    lab.set("CARGO_HOME", lab.path("cargo").to_str().unwrap());
    let manifest = "[package]\nname = 'shop'\nversion = '0.1.0'\nedition = '2021'\n[dependencies]\nonly-here = '1'\n";
    let mut project = Project::in_lab(lab, &[("Cargo.toml", manifest), ("src/lib.rs", "")]);
    let cache = project.path("cache");
    project.lab.set("LOOPARENA_CACHE", cache.to_str().unwrap());
    let code = "pub fn two() -> u8 {\n    only_here::TWO\n}\n";
    let test = "#[test]\nfn is_two() { assert_eq!(shop::two(), 2); }\n";
    let task = project.commit("Give the number two", &[("src/lib.rs", code), ("tests/two.rs", test)]);
    let funnel = project.mine("repo");
    assert_eq!(funnel["written"], json!([task]), "{funnel}");
    let files = files_under(&project.path("tasks")).into_iter().map(|file| std::fs::read(file).unwrap());
    assert!(files.into_iter().all(|bytes| !String::from_utf8_lossy(&bytes).contains("mirror.test")));
}

#[test]
#[ignore = "needs bubblewrap and Go"]
fn go_counts_apart_the_tests_that_only_fail_to_compile() {
    let old = "package shop\n\nimport \"testing\"\n\nfunc TestOld(t *testing.T) {}\n";
    let project = Project::new(&[("shop.go", "package shop\n\nvar broken int = \"\"\n"), ("shop_test.go", old)]);
    let code = "package shop\n\ntype Cart struct {\n\tItems int\n}\n";
    let uses = |name: &str, call: &str| {
        let body = format!("\n\tif {call} != 0 {{\n\t\tt.Fail()\n\t}}\n}}");
        old.replace("Old", name).replace('}', &body)
    };
    project.commit("Mend the build", &[("shop.go", code), ("cart_test.go", &uses("Cart", "new(Cart).Items"))]);
    let code = format!("{code}\nfunc (c *Cart) Total(tax int) int {{\n\treturn tax\n}}\n");
    let task =
        project.commit("Total a cart", &[("shop.go", &code), ("total_test.go", &uses("Total", "new(Cart).Total(0)"))]);
    let code = format!("{code}\nfunc roundUp() int {{\n\treturn 0\n}}\n");
    // The earlier commits are from before modules.
    project.write("repo/go.mod", "module example.org/shop\n\ngo 1.18\n");
    project.commit("Round totals up", &[("shop.go", &code), ("round_test.go", &uses("Round", "roundUp()"))]);

    let funnel = project.mine("repo");
    assert_eq!(
        [&funnel["written"], &dropped(&funnel)],
        [&json!([task]), &json!({"start_broken": 1, "private_names": 1})]
    );
    assert!(project.read(&format!("tasks/{task}/instruction.md")).contains("\nfunc (c *Cart) Total(tax int) int\n"));
    let plan = project.json(&format!("tasks/{task}/tests/plan.json"));
    assert_eq!(plan["fail_to_pass"], json!(["example.org/shop::TestTotal"]));
    assert_eq!(plan["pass_to_pass"], json!(["example.org/shop::TestCart", "example.org/shop::TestOld"]));
    // The Worker's own test has the name of a hidden one.
    let work = "echo 'func (*Cart) Total(int) int { return 0 }' >>shop.go; sed s/Old/Total/ shop_test.go >own_test.go";
    assert!(project.passes_after(&task, work));
    assert_eq!(project.shell("cp -R ../tasks .; go list ./..."), "example.org/shop");
    assert!(project.worker_sees(&task, "go test ./...").contains("ok  \texample.org/shop"));
}
