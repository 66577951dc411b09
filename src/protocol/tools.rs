//! The tools that the Worker and the Reporter are offered.

use std::sync::LazyLock;

use serde::Serialize;
use serde_json::{Value, json};

use super::message::Role;
use super::report::FIELDS;

pub const ROUND_REPORT: &str = "round_report";

/// A tool that cannot change the workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum ReadTool {
    ReadFile,
    ListFiles,
    Search,
    GetStatus,
    GetDiff,
}

/// A tool that only the Worker has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum WriteTool {
    Create,
    StrReplace,
    Insert,
    RunCommand,
    RunServiceCheck,
}

#[derive(Clone, Debug, Serialize)]
pub struct ToolSpec {
    pub name: &'static str,
    pub description: &'static str,
    /// A JSON Schema.
    pub parameters: Value,
}

/// The tools of a role, in the order in which they are sent.
pub fn offered_to(role: Role) -> &'static [ToolSpec] {
    static WORKER: LazyLock<Vec<ToolSpec>> = LazyLock::new(|| [file_readers(), writers(), change_readers()].concat());
    static REPORTER: LazyLock<Vec<ToolSpec>> =
        LazyLock::new(|| [file_readers(), change_readers(), vec![round_report()]].concat());
    match role {
        Role::Worker => &WORKER,
        Role::Reporter => &REPORTER,
        Role::Controller => &[],
    }
}

/// About how many bytes the role's tool definitions add to a request.
pub fn size_for(role: Role) -> usize {
    static SIZES: LazyLock<[usize; 3]> =
        LazyLock::new(|| Role::ALL.map(|role| json!(offered_to(role)).to_string().len()));
    SIZES[role as usize]
}

fn tool(name: &'static str, description: &'static str, required: &[&str], properties: Value) -> ToolSpec {
    let mut parameters = json!({"type": "object", "properties": properties});
    // Groq refuses an empty list.
    if !required.is_empty() {
        parameters["required"] = json!(required);
    }
    ToolSpec { name, description, parameters }
}

fn string(description: &str) -> Value {
    json!({"type": "string", "description": description})
}

fn integer(description: &str, minimum: u32, maximum: u32) -> Value {
    json!({"type": "integer", "description": description, "minimum": minimum, "maximum": maximum})
}

fn file_path() -> Value {
    string("The file, relative to the workspace.")
}

fn file_readers() -> Vec<ToolSpec> {
    vec![
        tool(
            "read_file",
            "Show a text file with line numbers. A long file comes in pages.",
            &["path"],
            json!({
                "path": file_path(),
                "start_line": {"type": "integer", "description": "First line to show. Default 1.", "minimum": 1},
                "max_lines": integer("Default 2000.", 1, 2000),
            }),
        ),
        tool(
            "list_files",
            "List one directory, hidden entries included, with modes and sizes.",
            &[],
            json!({"path": string("Default: the top of the workspace.")}),
        ),
        tool(
            "search",
            "Find the lines that match a regular expression. Ignored files and dependency folders \
             are skipped unless `path` names them.",
            &["query"],
            json!({
                "query": string("An extended regular expression, case-sensitive."),
                "path": string("A file or directory. Default: the whole workspace."),
                "max_results": integer("Default 40.", 1, 200),
            }),
        ),
    ]
}

fn writers() -> Vec<ToolSpec> {
    let timeout = integer("Seconds before it is killed. Default 120.", 1, 900);
    vec![
        tool(
            "create",
            "Write a whole file, replacing any that is there. Missing directories are made.",
            &["path", "file_text"],
            json!({"path": file_path(), "file_text": string("All of the file's content.")}),
        ),
        tool(
            "str_replace",
            "Replace a piece of text that occurs exactly once in a file.",
            &["path", "old_str", "new_str"],
            json!({
                "path": file_path(),
                "old_str": string("The text as it stands, whitespace included."),
                "new_str": string("What takes its place."),
            }),
        ),
        tool(
            "insert",
            "Add lines to a file.",
            &["path", "insert_line", "new_str"],
            json!({
                "path": file_path(),
                "insert_line": {"type": "integer", "description": "The line to insert after; 0 is the top."},
                "new_str": string("The new lines."),
            }),
        ),
        tool(
            "run_command",
            "Run a bash command at the top of the workspace, with no input, and get its exit code \
             and output. Each command has a new shell. What it starts in the background keeps running, \
             unless the command times out.",
            &["command"],
            json!({"command": string("The command."), "timeout_sec": timeout}),
        ),
        tool(
            "run_service_check",
            "Start a server, run a command against it, then stop the server. Gives the check's \
             exit code and output, and the end of the server's log.",
            &["service_command", "check_command"],
            json!({
                "service_command": string("Runs the server in the foreground."),
                "check_command": string("Exercises the server."),
                "ready_delay_sec": integer("Seconds between the two starts. Default 1.", 0, 30),
                "timeout_sec": timeout,
            }),
        ),
    ]
}

fn change_readers() -> Vec<ToolSpec> {
    vec![
        tool(
            "get_status",
            "List the files added (A), modified (M) or deleted (D) since this task began.",
            &[],
            json!({}),
        ),
        tool(
            "get_diff",
            "Show a unified diff of all changes since this task began, new files included.",
            &[],
            json!({"path": string("Only this file or directory.")}),
        ),
    ]
}

fn round_report() -> ToolSpec {
    let [context, history, evidence, issues] = FIELDS;
    tool(
        ROUND_REPORT,
        "Hand in the report. All four fields are Markdown, and cite turns like [E3] or [E3-E5].",
        &FIELDS,
        json!({
            context: string("Two labelled parts: what the overall task requires, and what the latest assignment asked."),
            history: string("What was done for the latest assignment, and the state that it left."),
            evidence: string("For each check: what ran, its result, and what that does and does not show."),
            issues: string("Unmet requirements, failures, blockers, risks, contradictions and gaps. No remedies."),
        }),
    )
}
