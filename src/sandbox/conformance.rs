//! The behaviour that every sandbox must have. `looparena doctor` runs it on the user's machine,
//! and the test suite runs `doctor`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::LocalBoxFuture;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{Command, Exit, FileError, Launcher, Output, Place, Purpose, Sandbox, Spec, Variables};
use crate::protocol::setting::SandboxKind;
use crate::workspace::{Bundle, SavedState};

struct Fixture<'a> {
    launcher: &'a Launcher,
    spec: &'a Spec,
    dir: &'a Path,
    sandbox: Box<dyn Sandbox>,
}

type Check = for<'a> fn(&'a Fixture<'a>) -> LocalBoxFuture<'a, Result<()>>;

/// The one check that the `host` sandbox cannot pass.
const ISOLATION: &str = "this machine is out of sight";

const CHECKS: [(&str, Check); 10] = [
    ("commands give their status and output", |fixture| Box::pin(fixture.commands())),
    ("output is bounded and stays text", |fixture| Box::pin(fixture.output())),
    ("timeouts and leftovers end processes", |fixture| Box::pin(fixture.processes())),
    ("file access stays in the workspace", |fixture| Box::pin(fixture.files())),
    ("a long-lived process has pipes", |fixture| Box::pin(fixture.pipes())),
    ("a clone has the state but not the rewards", |fixture| Box::pin(fixture.clones())),
    ("your variables are not passed on", |fixture| Box::pin(fixture.variables())),
    (ISOLATION, |fixture| Box::pin(fixture.isolation())),
    ("a suspended sandbox is adopted whole", |fixture| Box::pin(fixture.adoption())),
    ("a closed sandbox is an error", |fixture| Box::pin(fixture.closed())),
];

/// Runs each check in a new sandbox under `dir`.
pub async fn run(launcher: &Launcher, spec: &Spec, dir: &Path) -> Vec<(&'static str, Result<()>)> {
    let mut results = Vec::new();
    let applies = |name| name != ISOLATION || launcher.engine.kind() != SandboxKind::Host;
    for (name, check) in CHECKS.into_iter().filter(|(name, _)| applies(*name)) {
        let attempt = async {
            let sandbox = launcher.start(spec, &dir.join("live"), None).await?;
            let fixture = Fixture { launcher, spec, dir, sandbox };
            let result = check(&fixture).await;
            result.and(fixture.sandbox.discard().await)
        };
        results.push((name, attempt.await.and(launcher.clear(dir).await)));
    }
    results
}

async fn shell(sandbox: &dyn Sandbox, script: &str) -> Result<Output> {
    sandbox.exec(&Command::new(script, Duration::from_secs(30))).await
}

async fn expect(sandbox: &dyn Sandbox, script: &str, text: &str) -> Result<()> {
    let output = shell(sandbox, script).await?;
    let script = crate::util::text::one_line(script, 120);
    ensure!(output.text == text, "`{script}` should print {text:?} ({})", output.summary());
    Ok(())
}

impl Fixture<'_> {
    async fn expect(&self, script: &str, text: &str) -> Result<()> {
        expect(&*self.sandbox, script, text).await
    }

    async fn commands(&self) -> Result<()> {
        let output = shell(&*self.sandbox, "echo out; echo err >&2; cd /; export LEFT=1; exit 7").await?;
        ensure!(output.exit == Exit::Code(7), "{}", output.summary());
        ensure!(output.text.contains("out\n") && output.text.contains("err\n"), "{}", output.summary());
        let workdir = self.sandbox.path(Place::Workspace);
        self.expect("cat; printf %s \"$PWD$LEFT\"", &workdir).await?;
        self.expect("test -t 0 || printf %s $GIT_TERMINAL_PROMPT$PAGER", "0cat").await?;
        self.expect(&format!("x={}; printf %s ${{#x}}", "a".repeat(200_000)), "200000").await?;
        let killed = shell(&*self.sandbox, "kill -9 $$").await?;
        ensure!(killed.exit == Exit::Code(137), "{}", killed.summary());
        Ok(())
    }

    async fn output(&self) -> Result<()> {
        let long_output = shell(&*self.sandbox, "echo first; yes 日本 | head -c 20000000; echo last").await?.text;
        let has_ends = long_output.starts_with("first\n") && long_output.ends_with("last\n");
        ensure!(
            has_ends && long_output.len() < 33_000 && long_output.contains("bytes left out"),
            "long output was not cut to its start and its end"
        );
        self.expect(r"printf 'a\377b'", "a\u{fffd}b").await
    }

    async fn processes(&self) -> Result<()> {
        let ticker = "bash -c 'while :; do echo >> ticks; sleep 0.02; done'";
        let escape = format!("$(command -v setsid) {ticker} & until test -s ticks; do sleep 0.02; done");
        let has_stopped = "rm -f ticks; sleep 0.2; test -e ticks || printf quiet";
        self.expect(&format!("{escape}; printf done"), "done").await?;
        self.expect(has_stopped, "quiet").await?;
        let hang = Command::new(format!("printf early; {escape}; sleep 600"), Duration::from_secs(1));
        let output = self.sandbox.exec(&hang).await?;
        ensure!(output.exit == Exit::TimedOut && output.text == "early", "{}", output.summary());
        self.expect(has_stopped, "quiet").await?;
        let service = Command::new(format!("{ticker} >/dev/null 2>&1 &"), Duration::from_secs(30));
        self.sandbox.exec(&Command { keeps_leftovers: true, ..service }).await?;
        self.expect("sleep 600 &", "").await?;
        self.expect("rm -f ticks; until test -e ticks; do sleep 0.02; done; printf alive", "alive").await
    }

    async fn files(&self) -> Result<()> {
        let sandbox = &self.sandbox;
        let read = |path: &'static str| sandbox.read(Place::Workspace, Path::new(path), 100);
        sandbox.write(Path::new("new dir/a'b"), b"one\0\xff".to_vec()).await?;
        let setup = "chmod 755 new*/*; ln -s new*/* inside; ln -s /tmp out; ln -s .. up; mkfifo pipe; seq 99 >big";
        self.expect(setup, "").await?;
        ensure!(read("inside").await? == b"one\0\xff", "a file read back differently");
        sandbox.write(Path::new("inside"), b"two".to_vec()).await?;
        self.expect("test -x inside && cat new*/*", "two").await?;
        let listed = sandbox.list(Path::new("")).await?;
        let has_link = listed.iter().any(|entry| entry.name == "up" && entry.link_target.as_deref() == Some(".."));
        ensure!(listed.len() == 6 && has_link, "a folder was listed wrongly");
        for path in ["missing", "pipe", "big", "new dir", "out", "up/passwd", "../passwd"] {
            ensure!(matches!(read(path).await, Err(FileError::Request(_))), "reading {path} was not refused");
        }
        for path in ["pipe", "out/escaped", "up/escaped", "up/deep/escaped"] {
            let written = sandbox.write(Path::new(path), Vec::new()).await;
            ensure!(matches!(written, Err(FileError::Request(_))), "writing {path} was not refused");
        }
        ensure!(matches!(sandbox.list(Path::new("up")).await, Err(FileError::Request(_))), "`up` was listed");
        Ok(())
    }

    async fn pipes(&self) -> Result<()> {
        let env = Variables::from([("GREETING".into(), "hello".into())]);
        let script = "while read -r name; do echo $name >>names; echo $GREETING $name; echo logged >&2; done";
        let mut process = self.sandbox.spawn(script, &env).await?;
        let mut answers = BufReader::new(&mut process.output).lines();
        for name in ["a", "b"] {
            process.input.write_all(format!("{name}\n").as_bytes()).await?;
            let answer = tokio::time::timeout(Duration::from_secs(30), answers.next_line()).await??;
            ensure!(answer == Some(format!("hello {name}")), "the process answered {answer:?}");
            self.expect("tail -n 1 names", &format!("{name}\n")).await?;
        }
        let logged = BufReader::new(&mut process.errors).lines().next_line().await?;
        ensure!(logged.as_deref() == Some("logged"), "the process logged {logged:?}");
        Ok(())
    }

    async fn clones(&self) -> Result<()> {
        let verifier = Command::quote(self.sandbox.path(Place::Verifier));
        let setup =
            format!("printf a >file; mkdir empty; ln -s file link; printf b >~/note; echo 1 >{verifier}/reward");
        self.expect(&setup, "").await?;
        let workspace = self.sandbox.snapshot().await?;
        let outside = self.sandbox.save_outside().await?;
        let spec = Spec { purpose: Purpose::Grade, ..self.spec.clone() };
        let state = SavedState { workspace, outside: Some(outside) };
        let clone = self.launcher.start(&spec, &self.dir.join("clone"), Some(&state)).await?;
        ensure!(clone.snapshot().await? == workspace, "the clone's workspace differs");
        let mut tests = Bundle::default();
        tests.add_text("deep/test.sh", "#!/bin/sh\ncat link ~/note", true);
        clone.upload(Place::Tests, &tests).await?;
        let [tests, verifier] = [Place::Tests, Place::Verifier].map(|place| Command::quote(clone.path(place)));
        let script = format!("{tests}/deep/test.sh; ls -A {verifier}; printf 0 >{verifier}/reward; rm file");
        expect(&*clone, &script, "ab").await?;
        ensure!(clone.read(Place::Verifier, Path::new("reward"), 10).await? == b"0", "the reward is wrong");
        clone.discard().await?;
        self.expect("cat file; ls -A /tests 2>/dev/null", "a").await
    }

    async fn variables(&self) -> Result<()> {
        self.expect("printf %s \"$LOGNAME$SSH_AUTH_SOCK$OPENAI_API_KEY\"", "").await
    }

    async fn isolation(&self) -> Result<()> {
        let secret = self.dir.join("secret");
        std::fs::write(&secret, "secret")?;
        let search = format!("cat {} /proc/*/fd/100 2>/dev/null", Command::quote(&secret));
        self.expect(&search, "").await?;
        self.expect("kill -9 -1 1 2>/dev/null; printf alive", "alive").await?;
        self.expect("tail -n +2 /proc/net/route | grep -v ^lo; ls -d /tests /solution 2>/dev/null", "").await
    }

    async fn adoption(&self) -> Result<()> {
        self.expect("printf a >file; printf b >~/note", "").await?;
        self.sandbox.suspend().await?;
        let adopted = self.launcher.adopt(self.spec, &self.dir.join("live")).await?;
        let adopted = adopted.ok_or_else(|| anyhow::anyhow!("nothing was left to adopt"))?;
        expect(&*adopted, "cat file ~/note", "ab").await?;
        adopted.discard().await?;
        let left = self.launcher.adopt(self.spec, &self.dir.join("live")).await?;
        ensure!(left.is_none(), "a discarded sandbox is still there");
        Ok(())
    }

    async fn closed(&self) -> Result<()> {
        self.sandbox.discard().await?;
        ensure!(shell(&*self.sandbox, "true").await.is_err(), "a command ran in a closed sandbox");
        let read = self.sandbox.read(Place::Workspace, Path::new("file"), 10).await;
        ensure!(matches!(read, Err(FileError::Sandbox(_))), "the error blames the request, and not the sandbox");
        Ok(())
    }
}
