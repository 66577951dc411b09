//! The bubblewrap command line. The root is built from an allow-list: a read-only view of `/`
//! would show the hidden tests and the user's keys.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;

use super::layout::Layout;
use crate::protocol::setting::Network;
use crate::protocol::text::one_line;
use crate::sandbox::{Place, Purpose, Spec, Surroundings};

pub const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub const HOME: &str = "/home/agent";
pub const USER: &str = "agent";
pub const ACCOUNT_FILES: [(&str, &str); 2] = [
    ("passwd", "root:x:0:0::/root:/bin/bash\nagent:x:1000:1000::/home/agent:/bin/bash\n"),
    ("group", "root:x:0:\nagent:x:1000:\n"),
];

pub const SYSTEM: [&str; 8] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];
const RESERVED: [&str; 6] = ["/etc", "/proc", "/dev", "/tests", "/solution", "/logs"];

/// What toolchains, TLS and name lookup need of `/etc`. The rest of it may hold secrets.
const ETC: &str = "alternatives ca-certificates crypto-policies debian_version fonts hosts ld.so.cache \
    ld.so.conf ld.so.conf.d localtime maven mime.types nsswitch.conf os-release pki/ca-trust pki/tls/certs \
    pki/tls/cert.pem profile protocols resolv.conf services ssl/cert.pem ssl/certs ssl/openssl.cnf terminfo";

fn program() -> Result<PathBuf> {
    ensure!(cfg!(target_os = "linux"), "bubblewrap is only for Linux; use Docker, by naming an image with --image");
    which::which("bwrap").context(
        "bubblewrap is not installed; install the `bubblewrap` package, \
         or pass `--sandbox host`, which hides nothing",
    )
}

fn base() -> Result<Command> {
    let mut command = Command::new(program()?);
    command.args(["--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"]);
    command.args(["--die-with-parent", "--new-session", "--as-pid-1", "--hostname", "localhost"]);
    command.args(["--proc", "/proc", "--dev", "/dev"]);
    for path in SYSTEM {
        match std::fs::read_link(path) {
            Ok(target) => command.arg("--symlink").arg(target).arg(path),
            Err(_) => command.args(["--ro-bind-try", path, path]),
        };
    }
    Ok(command)
}

pub async fn probe() -> Result<()> {
    let output = base()?.env_clear().env("PATH", SEARCH_PATH).args(["bash", "-c", ":"]).output().await?;
    ensure!(
        output.status.success(),
        "bubblewrap cannot start a sandbox here ({}); allow unprivileged user namespaces, \
         or pass `--sandbox host`, which hides nothing",
        one_line(&String::from_utf8_lossy(&output.stderr), 300)
    );
    Ok(())
}

pub fn check(spec: &Spec, surroundings: &Surroundings) -> Result<()> {
    spec.ensure_clear_of(SYSTEM.iter().chain(&RESERVED), "bubblewrap")?;
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    for mount in &surroundings.mounts {
        let real = mount.canonicalize().with_context(|| format!("cannot mount {}", mount.display()))?;
        let shown = mount.display();
        let holds_home = home.as_ref().is_some_and(|home| home.starts_with(&real));
        ensure!(!holds_home, "--mount {shown} would show your home folder; name the toolchain inside it");
        if let Some(hidden) = surroundings.hidden.iter().find(|hidden| real.starts_with(hidden)) {
            bail!("--mount {shown} lies in {}, which the Worker must not see", hidden.display());
        }
    }
    Ok(())
}

/// Everything up to the program's name.
pub fn command(spec: &Spec, layout: &Layout, surroundings: &Surroundings) -> Result<Command> {
    let mut command = base()?;
    if spec.network != Network::None {
        command.arg("--share-net");
    }
    let mut bind = |flag: &str, source: &Path, target: &Path| {
        command.arg(flag).arg(source).arg(target);
    };
    let etc = Path::new("/etc");
    let java = etc.read_dir()?.flatten().filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"java"));
    for path in ETC.split_whitespace().map(|name| etc.join(name)).chain(java.map(|entry| entry.path())) {
        bind("--ro-bind-try", &path, &path);
    }
    for (name, _) in ACCOUNT_FILES {
        bind("--ro-bind", &layout.root().join(name), &etc.join(name));
    }
    for (name, target) in [("home", HOME), ("tmp", "/tmp"), ("logs", "/logs")] {
        bind("--bind", &layout.outside().join(name), Path::new(target));
    }
    // A drive's workspace has its repository's path, which a mounted folder may hold.
    let (around, beside): (Vec<_>, Vec<_>) =
        surroundings.mounts.iter().partition(|path| Path::new(&spec.workdir).starts_with(path));
    for path in around {
        bind("--ro-bind", path, path);
    }
    bind("--bind", &layout.place(Place::Workspace), Path::new(&spec.workdir));
    match spec.purpose {
        Purpose::Work => {}
        Purpose::Solve => bind("--bind", &layout.place(Place::Solution), Path::new("/solution")),
        Purpose::Grade => bind("--bind", &layout.place(Place::Tests), Path::new("/tests")),
    }
    for path in beside {
        bind("--ro-bind", path, path);
    }
    let system = SYSTEM.iter().map(Path::new).filter(|path| !path.is_symlink());
    for shown in system.chain(surroundings.mounts.iter().map(PathBuf::as_path)) {
        cover(&mut command, shown, &surroundings.hidden);
    }
    // The outer first, or its covers would hide the inner.
    let mut mounts: Vec<_> = spec.all_mounts().collect();
    mounts.sort_by_key(|mount| &mount.path);
    for mount in mounts {
        command.arg(if mount.is_writable { "--bind" } else { "--ro-bind" }).arg(&mount.path).arg(&mount.path);
        // An agent's folders are refused if they hold a hidden one, and it needs its own settings.
        if spec.mounts.iter().any(|own| own.path == mount.path) {
            cover(&mut command, &mount.path, &surroundings.hidden);
        }
    }
    command.args(["--remount-ro", "/", "--chdir", "/", "--"]);
    Ok(command)
}

fn cover(command: &mut Command, shown: &Path, hidden: &[PathBuf]) {
    let Ok(real) = shown.canonicalize() else { return };
    for hidden in hidden {
        match hidden.strip_prefix(&real) {
            Ok(inside) if hidden.is_dir() => command.arg("--tmpfs").arg(shown.join(inside)),
            Ok(inside) if hidden.exists() => command.args(["--ro-bind", "/dev/null"]).arg(shown.join(inside)),
            _ => continue,
        };
    }
}
