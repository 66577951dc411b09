//! Keeps each `cmd:` Controller the same program for all the runs of its method.

use anyhow::{Result, ensure};

use crate::journal::{Folder, Outcome};
use crate::plan::{Method, Plan, ProgramFiles, changed_files, is_script, rehash};
use crate::runner::{DueRun, Setup, open_runs};
use crate::util::text::shell_word;

/// Records the files of each program that has runs to do, or refuses one that has changed since it made a decision.
/// True if the plan has changed.
pub fn fix_files(folder: &Folder, plan: &mut Plan, runs: &[DueRun], accepts_edits: bool) -> Result<bool> {
    let open = open_runs(plan, runs);
    let mut methods = plan.methods.clone();
    for method in methods.iter_mut().filter(|method| open.iter().any(|due| due.run.method.id == method.id)) {
        let Some(command) = method.controller.command() else { continue };
        let Some(mut files) = method.controller_files.clone().filter(|_| has_decided(folder, plan, runs, method))
        else {
            method.controller_files = Some(ProgramFiles::named_by(command, method.program_dir()));
            continue;
        };
        let before = files.inputs(&folder.program_outputs(method));
        let now = rehash(&before, method.program_dir());
        let changed = changed_files(&before, &now);
        let describe =
            |name: &String| format!("{name} {}", if now[name].is_some() { "has changed" } else { "is gone" });
        ensure!(
            changed.is_empty() || accepts_edits,
            "the Controller of the method `{}` is not the program that made its decisions so far: in {}, {}. Restore \
             it, and give the new version a file of its own or another -o. If the change only mends a crash, or alters \
             no decision, finish the panel with: looparena resume {} --accept-edits",
            method.name,
            std::path::absolute(method.program_dir())?.display(),
            Vec::from_iter(changed.iter().map(describe)).join(", "),
            shell_word(folder.path())
        );
        files.hashes.extend(now);
        files.edited.extend(changed);
        method.controller_files = Some(files);
    }
    Ok(std::mem::replace(&mut plan.methods, methods) != plan.methods)
}

fn has_decided(folder: &Folder, plan: &Plan, runs: &[DueRun], method: &Method) -> bool {
    let has_answer = |outcome: &Outcome| outcome.method.id == method.id && outcome.spend.controller.calls > 0;
    runs.iter().any(|due| has_answer(&due.outcome))
        || plan.excluded_runs().iter().any(|run| has_answer(&Outcome::read(folder, run)))
}

/// While a program runs, only an edit to a script can be told from its own writing. Afterwards any edit can.
/// The plan keeps the names for the report, and the earlier hashes, so that a resume still refuses the new version.
pub fn record_edits(setup: &Setup) -> Result<()> {
    for method in setup.methods() {
        let Some(files) = &method.controller_files else { continue };
        let before = files.inputs(&setup.folder.program_outputs(method));
        for name in changed_files(&before, &rehash(&before, method.program_dir())) {
            tracing::warn!("{name}, a file of the Controller of `{}`, changed while the panel ran", method.name);
            // A script's new version was never called.
            if !is_script(&name, method.program_dir()) {
                let mut plan = setup.folder.read_plan()?;
                let stored = plan.methods.iter_mut().filter(|stored| stored.id == method.id);
                for files in stored.flat_map(|it| &mut it.controller_files) {
                    files.edited.insert(name.clone());
                }
                setup.folder.write_plan(&plan)?;
            }
        }
    }
    Ok(())
}
