//! The two tools that run commands.

use std::time::Duration;

use anyhow::Result;

use super::arguments::Arguments;
use crate::sandbox::{Command, Exit, FileError, Output, Sandbox, Variables};

const SERVICE_LOG_BYTES: usize = 8192;

/// What a login shell adds to the environment. It is read once, since a profile can take a second to run.
pub async fn login_env(sandbox: &dyn Sandbox) -> Result<Variables> {
    const MARK: &str = "__LOGIN__";
    let script = format!("env -0; bash -lc 'printf {MARK} >&3; env -0 >&3' 3>&1 >/dev/null 2>&1");
    let command = Command { max_output_bytes: 1 << 20, ..Command::new(script, Duration::from_secs(60)) };
    let output = sandbox.exec(&command).await?.text;
    let parse = |text: &str| -> Variables {
        let pairs = text.split('\0').filter_map(|pair| pair.split_once('=')).filter(|(name, _)| !name.is_empty());
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    };
    let (plain, login) = output.split_once(MARK).unwrap_or_default();
    let plain = parse(plain);
    let mut login = parse(login);
    // A profile may reset PATH, which would lose the folders that the task or the user put there.
    if let (Some(before), Some(after)) = (plain.get("PATH"), login.get_mut("PATH")) {
        let added = after.split(':').filter(|folder| !before.split(':').any(|known| known == *folder));
        let (system, own): (Vec<_>, Vec<_>) =
            added.partition(|folder| ["/usr/", "/bin", "/sbin"].iter().any(|top| folder.starts_with(top)));
        *after = [own, vec![before], system].concat().join(":");
    }
    login.retain(|name, value| {
        plain.get(name) != Some(value) && !["PWD", "OLDPWD", "SHLVL", "_"].contains(&name.as_str())
    });
    Ok(login)
}

pub fn command(arguments: &Arguments<'_>) -> Result<Command, FileError> {
    let command = Command::new(arguments.os_text("command")?, Duration::from_secs(timeout(arguments)));
    Ok(Command { keeps_leftovers: true, ..command })
}

pub fn service_check(arguments: &Arguments<'_>) -> Result<Command, FileError> {
    let service = Command::quote(arguments.os_text("service_command")?);
    let check = Command::quote(arguments.os_text("check_command")?);
    let delay = arguments.integer("ready_delay_sec", 0..=30, 1) as u64;
    let script = format!(
        "__log=$(mktemp); set -m; (eval {service}) >\"$__log\" 2>&1 & __service=$!; set +m; disown
         sleep {delay}; (eval {check}); __status=$?
         kill -- -$__service 2>/dev/null
         for _ in 1 2 3 4 5 6 7 8 9 10; do kill -0 $__service 2>/dev/null && sleep 0.1; done
         printf '\\n[the end of the service log]\\n'; tail -c {SERVICE_LOG_BYTES} \"$__log\"; rm -f \"$__log\"; exit $__status"
    );
    Ok(Command::new(script, Duration::from_secs(timeout(arguments) + delay)))
}

fn timeout(arguments: &Arguments<'_>) -> u64 {
    arguments.integer("timeout_sec", 1..=900, 120) as u64
}

pub fn result(command: &Command, output: &Output) -> String {
    let mut result = match output.exit {
        Exit::Code(code) => format!("[exit {code}]\n{}", output.text),
        Exit::TimedOut => format!("[timed out, and was killed after {} s]\n{}", command.timeout.as_secs(), output.text),
    };
    if let Some(limit) = output.exceeded {
        result += &format!("\n[a process was killed for passing {limit}]");
    }
    result
}
