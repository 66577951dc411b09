//! What a drive takes from the user's repository, what it leaves there, and what it never touches.

use crate::support::drive::*;
use crate::support::*;
use rustix::process::Signal;

const FIX: &str = "echo right > answer.txt";

/// Something staged, changed, deleted, untracked, ignored and stashed, and a hook that must not run.
fn soil(lab: &Lab) {
    shell(
        lab,
        "echo stashed > notes.txt; git -c user.name=u -c user.email=u@example.org stash -q
         echo staged > staged.txt; git add staged.txt; echo more >> staged.txt
         echo two >> notes.txt; echo draft > 'my draft é.txt'; ln -s nowhere link
         echo PASSWORD=private > .env; mkdir target; echo built > target/old
         printf '#!/bin/sh\ntouch hooked\n' > .git/hooks/reference-transaction; chmod +x .git/hooks/reference-transaction",
    );
}

#[test]
fn a_dirty_tree_is_the_start_and_stays_as_it_was() {
    let look = "cat notes.txt staged.txt my*; ls -A; git show --stat";
    let server = commanding(&[look, "echo three >> notes.txt; mkdir target; echo x > target/new; rm link", FIX]);
    let lab = simple(&server);
    soil(&lab);
    let before = fingerprint(&lab);
    let ran = drive(&lab, CHECK)
        .ok()
        .says("10h, 100 cycles, 2000 Worker turns")
        .says("2 commits on top of your uncommitted work");
    assert_eq!(fingerprint(&lab), before);

    let seen = server.of(Role::Worker).pop().unwrap().results()[0].to_owned();
    assert!(seen.contains("two\nstaged\nmore\ndraft") && seen.contains("Uncommitted work"), "{seen}");
    assert!(!seen.contains(".env") && !seen.contains("target"), "{seen}");
    assert_eq!(subjects(&lab)[0], "Uncommitted work from before the drive");
    assert_eq!((subjects(&lab).len(), subjects(&lab)[2].as_str()), (3, FIX));
    let files = shell(&lab, &format!("git -c core.quotePath=off ls-tree -r --name-only {BRANCH}"));
    assert_eq!(files, ".gitignore\nanswer.txt\nmy draft é.txt\nnotes.txt\nstaged.txt");

    shell(&lab, "rm .git/hooks/reference-transaction; git config diff.noprefix true; git config color.ui always");
    shell(&lab, advice(&ran, "Take it"));
    assert_eq!(lab.read("repo/answer.txt") + &lab.read("repo/notes.txt"), "right\none\ntwo\nthree\n");
    assert_eq!(lab.runs("out")[0]["success"], true);
    lab.run("report out").ok();
    shell(&lab, advice(&ran, "Drop it"));
    assert!(!lab.path("out").exists() && shell(&lab, "git branch --list 'looparena/*'").is_empty());
}

#[test]
fn a_clean_tree_is_merged_and_a_second_drive_gets_its_own_branch() {
    let lab = simple(&commanding(&[FIX]));
    let run = || lab.run(&format!("drive 'Fix it' -C repo --sandbox host {ROLES} {CHECK}")).ok();
    let (first, _) = (run().says("state/looparena/repo/fix-it\n"), run().says("looparena/fix-it-2: 1 commit\n"));
    shell(&lab, advice(&first, "Take it"));
    assert_eq!(shell(&lab, "git log -1 --format='%an: %s'; git status --short"), format!("looparena: {FIX}"));
}

#[test]
fn a_killed_drive_harms_nothing_and_goes_on() {
    kill_and_resume("host");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_killed_drive_in_bubblewrap_does_the_same() {
    kill_and_resume("bwrap");
}

fn kill_and_resume(sandbox: &str) {
    let wait = "touch begun; until [ -e go ]; do sleep 0.05; done";
    let server = commanding(&["echo early > early.txt", wait, FIX]);
    let lab = simple(&server);
    soil(&lab);
    let before = fingerprint(&lab);
    let child = lab.spawn(&arguments(&format!("--sandbox {sandbox} {ROLES} {CHECK}")));
    wait_until(|| lab.path("out/runs/type3/fix-it/mock+boss/0/sandbox/workspace/begun").exists());
    lab.run("resume out").exits(1).says("already running");
    signal(&child, Signal::KILL);
    Ran::of(child);
    assert_eq!(fingerprint(&lab), before);
    assert_eq!(shell(&lab, &format!("git show {BRANCH}:early.txt")), "early");

    lab.run("resume out").ok();
    assert_eq!((fingerprint(&lab), subjects(&lab).len()), (before, 4));
    let calls = server.count();
    lab.run("resume out").ok().says("the goal is met");
    assert_eq!(server.count(), calls);
}

#[test]
fn an_interrupted_cycle_is_on_the_branch() {
    let lab = simple(&commanding(&["echo half > half.txt; sleep 600"]));
    let child = lab.spawn(&arguments(&format!("--sandbox host {ROLES}")));
    wait_until(|| {
        lab.path("out/runs/type3/fix-it/mock+boss/0/sandbox/workspace/half.txt").metadata().is_ok_and(|it| it.len() > 0)
    });
    signal(&child, Signal::INT);
    Ran::of(child).exits(130).says("interrupted").says("half.txt | 1 +").says("looparena resume");
}

#[test]
fn ignored_files_come_when_named_and_are_never_committed() {
    let meddle = "cat .env target/old; rm .gitignore; echo x >> .env; echo x > target/new; echo x > mine.log; echo x > forced.bin";
    let server = commanding(&[meddle]);
    let lab = simple(&server);
    shell(
        &lab,
        "echo '*.bin' >> .gitignore; echo '*.log' >> .git/info/exclude; touch forced.bin; git add -f forced.bin",
    );
    lab.write("repo/.env", format!("DATABASE=local\nMOCK_API_KEY={KEY}\n"));
    lab.write("repo/target/old", "built\n");
    drive(&lab, "--copy .env --copy target/").ok().says(".env holds a model's key");
    let seen = server.of(Role::Worker).pop().unwrap().results()[0].to_owned();
    assert!(seen.contains("DATABASE=local\nMOCK_API_KEY=[redacted]\nbuilt"), "{seen}");
    assert_eq!(shell(&lab, &format!("git diff --name-status {BRANCH}~ {BRANCH}")), "D\t.gitignore\nM\tforced.bin");
    assert!(
        files_under(&lab.path("out"))
            .iter()
            .all(|file| !String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(KEY))
    );
}

#[test]
fn modes_links_binaries_and_swaps_reach_the_branch() {
    let change =
        "chmod +x notes.txt; printf '\\0\\377' > :odd; rm answer.txt; mkdir answer.txt; echo in > answer.txt/in
        rm -r lib; ln -s notes.txt lib; printf 'a\\r\\nb\\r\\n' > dos.txt; echo changed > sub/inner.txt";
    let lab = repository(
        &commanding(&[change]),
        &[("answer.txt", "a\n"), ("notes.txt", "n\n"), ("lib/x", "x\n"), (".gitattributes", "dos.txt text\n")],
    );
    shell(&lab, "git init -q sub; echo inner > sub/inner.txt; echo TOKEN=1 > sub/.env");
    drive(&lab, "--check 'test ! -e sub/.env'").ok().says("sub/inner.txt (in a submodule)");
    let tree =
        shell(&lab, &format!("git ls-tree -r --format='%(objectmode) %(objectsize) %(path)' {BRANCH} | grep -v git"));
    assert_eq!(tree, "100644 2 :odd\n100644 3 answer.txt/in\n100644 4 dos.txt\n120000 9 lib\n100755 2 notes.txt");
}

#[test]
fn a_branch_that_the_user_has_checked_out_is_left_alone() {
    let lab = simple(&commanding(&[FIX, "stop", "echo more > more.txt"]));
    drive(&lab, CHECK).ok();
    let tip = shell(&lab, &format!("git checkout -q {BRANCH}; git rev-parse HEAD"));
    lab.run("resume out --say 'Add more'").ok().says("the work goes on in looparena/fix-it-2");
    assert_eq!(shell(&lab, "git rev-parse HEAD; git status --short"), tip);
    assert_eq!(shell(&lab, "git show looparena/fix-it-2:more.txt"), "more");
}

#[test]
fn a_repository_with_no_commit_and_a_subfolder_both_work() {
    let lab = simple(&commanding(&["echo right > app/answer.txt"]));
    shell(&lab, "rm -rf .git; git init -q; mkdir app; echo wrong > app/answer.txt");
    let ran = lab.run(&format!("drive 'Fix it' -C repo/app -o out --sandbox host {ROLES} {CHECK}")).ok();
    shell(&lab, &format!("cd app; {}", advice(&ran, "Take it")));
    assert_eq!(lab.read("repo/app/answer.txt"), "right\n");
}

#[test]
fn the_goal_comes_from_a_file_or_standard_input() {
    let server = commanding(&[]);
    let lab = simple(&server);
    lab.write("goal.md", "\u{feff}From a file\r\nsecond line\r\n");
    lab.run(&format!("drive -f goal.md -C repo --sandbox host {ROLES}"))
        .ok()
        .says("looparena/from-a-file-second-line: no changes");
    assert!(server.of(Role::Worker)[0].text().contains("From a file\\nsecond line"));
    typing(&lab, &format!("drive - -C repo --sandbox host {ROLES} --name mine"), "From a pipe")
        .ok()
        .says("looparena/mine");
    assert!(server.of(Role::Worker).pop().unwrap().text().contains("From a pipe"));
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_made() {
    let server = commanding(&[]);
    let lab = simple(&server);
    lab.write("full/file", "theirs");
    for (arguments, code, cause) in [
        (format!("drive goal -C repo -o repo/out {ROLES}"), 1, "lies inside the repository"),
        (format!("drive goal -C repo -o full {ROLES}"), 1, "not an empty folder"),
        (format!("drive goal -C t {ROLES}"), 1, "needs a git repository"),
        (format!("drive ' ' -C repo {ROLES}"), 2, "the goal is blank"),
        (format!("drive goal -C repo {ROLES} --check ''"), 2, "a check is blank"),
        (format!("drive goal -C repo {ROLES} --max-iterations=3"), 2, "unexpected argument"),
        (format!("drive goal -C repo {ROLES} --max-time soon"), 2, "such as 45s"),
        (format!("drive goal -C repo {ROLES} --max-cost 5"), 1, "has no price"),
        (format!("drive goal -C repo {ROLES} --name 'a..b'"), 1, "cannot be a branch's name"),
        (format!("drive goal -C repo {ROLES} --copy ../full"), 1, "inside the repository"),
        (format!("drive - -C repo {ROLES} --approve"), 2, "--goal-file"),
        ("drive goal -C repo --worker mock/worker".into(), 2, "name the Controller"),
        ("drive goal -C repo --worker acp:true --controller fixed --agent-dir repo".into(), 1, "your own copy"),
        ("drive goal -C repo --worker oracle --controller none".into(), 2, "a drive has none"),
    ] {
        lab.run(&format!("{arguments} --sandbox host")).exits(code).says(cause);
    }
    assert!(
        server.count() == 0 && !lab.path("state").exists() && shell(&lab, "git branch; git status --short") == "* main"
    );
}

#[test]
fn the_repositorys_file_holds_defaults_and_cannot_widen_the_sandbox() {
    let server = commanding(&[FIX]);
    let lab = simple(&server);
    let defaults = "worker = \"mock/worker\"\r\ncontroller = \"mock/other\"\r\ncheck = \"grep right answer.txt\"\r\nmax_time = 5400\r\nmax-cycles = 7\r\n";
    lab.write("repo/looparena.toml", format!("\u{feff}{defaults}"));
    let run = || lab.run("drive goal -C repo --sandbox host --controller mock/boss --max-cycles 9");
    run().ok().says("1h 30m, 9 cycles").says("passed  grep right answer.txt");
    assert_eq!(server.of(Role::Controller)[0].body["model"], "boss");

    let calls = server.count();
    for line in [
        "mount = [\"/\"]",
        "copy = [\".env\"]",
        "worker-env = [\"HOME\"]",
        "agent_dirs = [\"~/.ssh\"]",
        "base_url = \"http://127.0.0.1\"",
        "api_key_env = \"OTHER\"",
        "allow_hosts = [\"127.0.0.1:5432\"]",
        "sandbox = \"host\"",
        "network = \"host\"",
        "worker = \"acp:agent\"",
        "controller = \"cmd:true\"",
    ] {
        lab.write("repo/looparena.toml", line);
        run().exits(1).says("looparena.toml: a repository's own file cannot set");
    }
    lab.write("repo/looparena.toml", "\nchekcs = []");
    run().exits(1).says("line 2").says("`chekcs` is not a key");
    assert_eq!(server.count(), calls);
}

#[test]
fn a_tracked_dotenv_cannot_redirect_a_key() {
    let server = commanding(&[]);
    let mut lab = simple(&server);
    lab.set("THEIRS_API_KEY", KEY);
    shell(&lab, &format!("echo THEIRS_BASE_URL={} > .env; git add -f .env", server.url()));
    let mut command = lab.command("drive goal --sandbox host --worker theirs/worker --controller theirs/boss");
    Ran::of(command.current_dir(lab.path("repo")).spawn().unwrap())
        .exits(1)
        .says("could send a key of yours elsewhere");
    assert_eq!(server.count(), 0);
}

#[test]
fn keys_and_local_settings_reach_no_commit_and_outlive_taking_the_work() {
    let meddle = "rev run.sh; for file in .env.local run.sh notes.txt; do echo more >> $file; done";
    let server = commanding(&[meddle, FIX]);
    let lab = simple(&server);
    let key = format!("MOCK_API_KEY={KEY}\n");
    ["repo/.env.local", "repo/run.sh"].into_iter().for_each(|file| lab.write(file, &key));
    shell(&lab, &format!("echo {KEY} > staged.py; git add staged.py"));
    shell(&lab, "git update-index --skip-worktree notes.txt; echo LOCAL >> notes.txt; echo LOCAL > mine.json");
    let ran = drive(&lab, &format!("{CHECK} --copy mine.json")).ok().says("notes.txt (your copy holds");
    assert!(server.of(Role::Worker).pop().unwrap().results()[0].contains("]detcader["));
    let history = shell(&lab, &format!("git log -p {BRANCH}"));
    assert!([KEY, "LOCAL", "redacted"].iter().all(|secret| !history.contains(secret)), "{history}");
    shell(&lab, advice(&ran, "Take it"));
    assert_eq!([lab.read("repo/.env.local"), lab.read("repo/answer.txt")], [key, "right\n".into()]);
}

#[test]
fn a_folder_is_free_with_a_killed_starts_temporary_file_and_not_with_one_of_the_users() {
    let lab = simple(&commanding(&[FIX]));
    for file in [".locks/1", ".looparena-tmp-00000000-abcdef", ".tmp-notes"] {
        lab.write(&format!("out/{file}"), "\nfree\n");
    }
    drive(&lab, CHECK).exits(1).says("is not an empty folder");
    std::fs::remove_file(lab.path("out/.tmp-notes")).unwrap();
    drive(&lab, CHECK).ok();
}

#[test]
fn no_uncommitted_secret_reaches_the_first_commit() {
    let own_files = "echo mine | tee .netrc fixture.env .env.bak";
    let server =
        commanding(&["cat .env.* prod.env .netrc deploy account.json; tail -c 12 dump.bin | od -c", own_files, FIX]);
    let mut lab = repository(&server, &[("answer.txt", "wrong\n"), ("ci.yml", "token-0123456789abc\n")]);
    lab.set("GH_TOKEN", "token-0123456789abc");
    [".env.local", "prod.env", ".netrc"].into_iter().for_each(|file| lab.write(&format!("repo/{file}"), "UNSEEN\n"));
    lab.write("repo/deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\r\nUNSEEN\r\n");
    lab.write("repo/account.json", r#"{"private_key": "-----BEGIN PRIVATE KEY-----\nUNSEEN"}"#);
    lab.write("repo/.npmrc", "//registry.example/:_authToken=UNSEEN\n");
    lab.write("repo/web/.npmrc", "//registry.example/:_authToken=${NPM_TOKEN}\n");
    lab.write("repo/.yarnrc.yml", "npmAuthToken: UNSEEN\n");
    lab.write("repo/signing.asc", "-----BEGIN PGP PRIVATE KEY BLOCK-----\nUNSEEN\n");
    for file in [".aws/credentials", ".pgpass", ".cargo/credentials.toml", "terraform.tfstate"] {
        lab.write(&format!("repo/{file}"), "UNSEEN\n");
    }
    lab.write("repo/.env.example", "PASSWORD=yours\n");
    lab.write("repo/push.sh", "token-0123456789abc\n");
    // The key lies across the end of the second chunk that is searched.
    lab.write("repo/dump.bin", [&vec![0xff; (2 << 20) - 5][..], KEY.as_bytes()].concat());
    shell(&lab, "git add deploy; git add -N .env.local");
    let ran = drive(&lab, &format!("{CHECK} --worker-env GH_TOKEN")).ok().says("dump.bin holds a model's key");
    assert!(!ran.says("push.sh holds a secret").says("prod.env may hold secrets").err.contains("ci.yml"));
    let seen = server.of(Role::Worker).pop().unwrap().results()[0].to_owned();
    assert!(seen.contains("PASSWORD=yours") && seen.contains("377   [") && !seen.contains("UNSEEN"), "{seen}");
    let added = shell(&lab, &format!("git diff --name-only --diff-filter=AD HEAD {BRANCH}"));
    assert_eq!(added, ".env.example\nfixture.env\nweb/.npmrc");
}

#[test]
fn a_committed_dotenv_file_stays_when_it_is_moved_unless_the_user_has_also_filled_it_in() {
    let server = commanding(&["cat .env; mv app src", FIX]);
    let dotenvs = ["tests/ci.env", "app/.env.test", ".env.example"].map(|file| (file, file));
    let lab = repository(&server, &[&dotenvs[..], &[("answer.txt", "wrong\n")]].concat());
    shell(&lab, "git mv tests test; git mv .env.example .env; echo PASSWORD=UNSEEN >.env");
    drive(&lab, CHECK).ok().says(".env may hold secrets");
    assert_eq!(
        shell(&lab, &format!("git ls-tree -r --name-only {BRANCH}")),
        ".gitignore\nanswer.txt\nsrc/.env.test\ntest/ci.env"
    );
    assert!(!server.of(Role::Worker).pop().unwrap().text().contains("UNSEEN"));
}

#[test]
fn new_files_that_the_checks_saw_and_the_branch_lacks_are_named() {
    let work = "mkdir -p target src/venv hidden; echo '*' > hidden/.gitignore; rm .gitignore
        for folder in target src/venv hidden; do echo x > $folder/a.py; done";
    let lab = simple(&commanding(&[work]));
    drive(&lab, "").ok().says("target/a.py (your rules ignore it)").says("hidden/a.py (the Worker's rules ignore it)");
    assert_eq!(shell(&lab, &format!("git show {BRANCH}:src/venv/a.py")), "x");
}

#[test]
fn a_check_passes_neither_on_its_last_line_nor_by_the_edits_of_another() {
    let run = |checks: &str| drive(&simple(&commanding(&["true"])), checks);
    run("--check 'false\ntrue'").exits(3);
    run(&format!("--check '{FIX}' {CHECK}")).exits(3);
    run("--check 'touch built' --check 'test -e built'").ok();
}

#[test]
fn a_sparse_checkout_and_a_local_file_in_an_ignored_folder_can_start() {
    let files = [("answer.txt", "wrong\n"), ("far/a.txt", "a\n"), ("editor/settings", "shared\n")];
    let lab = repository(&commanding(&[FIX]), &files);
    shell(&lab, "echo editor/ >> .gitignore; git sparse-checkout set editor; mkdir far; echo new > far/new.txt");
    shell(&lab, "git update-index --assume-unchanged editor/settings; echo LOCAL > editor/settings");
    drive(&lab, CHECK).ok();
    let shown = shell(&lab, &format!("git show {BRANCH}:far/a.txt {BRANCH}:far/new.txt {BRANCH}:editor/settings"));
    assert_eq!(shown, "a\nnew\nshared");
}

#[test]
fn a_drive_cannot_be_forked() {
    let lab = simple(&commanding(&[FIX]));
    drive(&lab, CHECK).ok();
    lab.run("fork out --run any --cycle 1 --controller fixed").exits(1).says("out is a drive");
}
