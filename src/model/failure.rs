//! Classifies a failed try. Servers disagree on status codes, so the body counts before the status.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde_json::Value;

/// A server that asks for a longer wait has run out of quota, and is not merely limiting the rate.
const MAX_RATE_LIMIT_WAIT: Duration = Duration::from_secs(300);

const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size_error",
    "model_context_window_exceeded",
    "maximum context length",
    "model's context length",
    "maximum model length",
    "exceeds the context",
    "exceed context limit",
    "available context size",
    "prompt is too long",
    "prompt too long",
    "prompt exceeds max length",
    "range of input length should be",
    "input tokens exceed the configured limit",
    "maximum number of tokens allowed",
    "maximum prompt length",
    "reduce the length of the messages",
    "input is too long",
    "exceeded model token limit",
    "context window exceeds limit",
    "context window exceeded",
    "context length exceeded",
    "prompt token count of",
    "greater than the context length",
    "`max_new_tokens` must be <=",
    "`inputs` must have less than",
    "maximum allowed input length",
    "configured context size",
    "exceeded max context length",
];

/// The server could not read a call that its own model wrote.
const UNPARSED_CALL: &[&str] = &[
    "tool_use_failed",
    "error parsing tool call",
    "failed to parse tool call",
    "failed to parse input at pos",
    "model produced output that does not match the expected",
    "failed to call a function",
    "malformed_function_call",
];

const STALE_REASONING: &[&str] = &[
    "invalid_encrypted_content",
    "encrypted content could not be",
    "items are not persisted",
    "without its required following item",
];

const NEEDS_RESPONSES: &[&str] = &["only supported in v1/responses", "not supported in the v1/chat/completions"];

/// Words by which the body of a 403 says that the key is at fault.
const KEY_WORDS: &[&str] =
    &["api key", "api_key", "api-key", "apikey", "credential", "access token", "authenticat", "unauthorized"];

const NO_CREDIT: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit",
    "credit balance is too low",
    "credits are depleted",
    "insufficient balance",
    "usage limit",
    "key limit exceeded",
    "arrearage",
    "freetieronly",
    "billoverdue",
    "perday",
];

const BAD_KEY: &[&str] = &["invalid_api_key", "valid api key", "api key not valid", "authentication_error"];
const MODERATION: &[&str] = &["moderation", "flagged", "data_inspection_failed"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The request exceeds the model's context window, whose size is given if the server names it.
    Overflow(Option<u32>),
    /// The request is too large for the account or for a proxy, whose limit in tokens is given if the server names it.
    OverLimit(Option<u32>),
    /// The server could not parse a tool call that its own model wrote.
    UnparsedCall,
    /// The server refuses signed or encrypted reasoning that was sent back.
    StaleReasoning,
    /// The server refuses a history that repeats one tool call.
    RepeatedCalls,
    /// The model is served only through the Responses API.
    NeedsResponses,
    BadKey,
    /// The key is valid, but is not allowed to make this request.
    Forbidden,
    NoQuota,
    NoSuchModel,
    RateLimited,
    /// A fault of the server or the network, which a retry may get past.
    Transient,
    /// Any other refusal of this request.
    Rejected,
}

/// Why one try failed. It has no `Debug`, since a server may echo a key in `message`: redact that before showing it.
pub struct RequestFailure {
    pub kind: FailureKind,
    pub message: String,
    /// The request field that the server blames.
    pub param: Option<String>,
    /// How long the server asks us to wait.
    pub wait: Option<Duration>,
}

impl RequestFailure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), param: None, wait: None }
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Transient, message)
    }

    /// Reads an error body, which may have come with status 200 or in the middle of a stream.
    pub fn of_body(provider: &str, status: u16, body: &str, retry_after: Option<Duration>) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        // Gemini wraps its error in a list, and the Responses API in a `response`.
        let outer = json.get(0).or(json.get("response")).unwrap_or(&json);
        let error = outer.get("error").filter(|error| !error.is_null()).unwrap_or(outer);
        let stated = [error, &error["message"], &error["metadata"]["raw"], &error["detail"]];
        let stated: Vec<_> = stated.into_iter().filter_map(Value::as_str).collect();
        let stated = if stated.is_empty() { body.trim().to_owned() } else { stated.join(": ") };
        let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let names = [&error["code"], &error["type"]].map(Value::as_str);
        let effective = if status == 200 { inner_status(code, names) } else { status };
        let wait = retry_after.or_else(|| stated_wait(body));
        // The echoed request and the model's own text are not searched, since they could hold any phrase.
        let mut searched = if json.get("response").is_some() { error.clone() } else { json.clone() };
        searched.pointer_mut("/error/failed_generation").map(Value::take);
        let words = if json.is_null() { body.to_lowercase() } else { searched.to_string().to_lowercase() };
        let kind = match classify(provider, effective, code, &words) {
            // An HTML page comes from a firewall or a proxy, and says nothing about the key.
            FailureKind::Forbidden | FailureKind::BadKey if status == 403 && body.trim_start().starts_with('<') => {
                FailureKind::Rejected
            }
            FailureKind::Forbidden if json.is_null() => FailureKind::Rejected,
            FailureKind::RateLimited | FailureKind::Transient if wait > Some(MAX_RATE_LIMIT_WAIT) => {
                FailureKind::NoQuota
            }
            kind => kind,
        };
        let param = error["param"].as_str().map(str::to_owned);
        let lead = if status == 200 { "an error in an HTTP 200".to_owned() } else { format!("HTTP {status}") };
        let lead = if status == 403 && json.is_null() { lead + ", from a firewall or a proxy" } else { lead };
        Self { kind, message: format!("{lead}: {stated}"), param, wait }
    }
}

/// The status that an error inside an HTTP 200 stands for. `names` are its `code` and `type`, where they are words.
fn inner_status(code: Option<u64>, names: [Option<&str>; 2]) -> u16 {
    let by_name = |name| match name {
        "invalid_request_error" | "invalid_prompt" => Some(400),
        name if name.ends_with("_policy") || name.ends_with("_policy_violation") => Some(400),
        "permission_error" => Some(403),
        "rate_limit_error" | "rate_limit_exceeded" => Some(429),
        _ => None,
    };
    match code {
        Some(code @ 400..600) => code as u16,
        _ => names.into_iter().flatten().find_map(by_name).unwrap_or(500),
    }
}

fn classify(provider: &str, status: u16, code: Option<u64>, body: &str) -> FailureKind {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| body.contains(phrase));
    match (provider, status, code) {
        _ if says(UNPARSED_CALL) => FailureKind::UnparsedCall,
        _ if says(&["repetitive tool calls"]) => FailureKind::RepeatedCalls,
        _ if says(STALE_REASONING) => FailureKind::StaleReasoning,
        (_, 400, _) if says(&["thinking"]) && says(&["signature", "block_binding", "prefix"]) => {
            FailureKind::StaleReasoning
        }
        _ if says(NEEDS_RESPONSES) => FailureKind::NeedsResponses,
        (_, 413 | 429, _) if says(&["request too large"]) => FailureKind::OverLimit(stated_limit(body)),
        (_, 413, _) if says(&["rate_limit", "per minute"]) => FailureKind::RateLimited,
        _ if says(OVERFLOW) => FailureKind::Overflow(stated_window(body)),
        _ if says(&["request_too_large"]) || status == 413 => FailureKind::OverLimit(None),
        _ if says(&["too many tokens, please wait", "throttlingexception"]) => FailureKind::RateLimited,
        // DashScope uses OpenAI's words for an empty account to mean too many tokens in a minute.
        (_, 429, _) if says(&["allocated quota exceeded"]) && !says(&["free allocated"]) => FailureKind::RateLimited,
        ("dashscope", 429, _) if says(&["insufficient_quota"]) => FailureKind::RateLimited,
        ("zai", _, Some(1113 | 1308..=1311 | 1313..=1321)) => FailureKind::NoQuota,
        ("zai", _, Some(1211)) => FailureKind::NoSuchModel,
        _ if says(NO_CREDIT) || status == 402 => FailureKind::NoQuota,
        (_, 400 | 403, _) if says(MODERATION) => FailureKind::Rejected,
        _ if says(BAD_KEY) || status == 401 || (status == 403 && says(KEY_WORDS)) => FailureKind::BadKey,
        _ if says(&["model_not_found", "not a valid model", "model not exist"]) => FailureKind::NoSuchModel,
        (_, 403, _) => FailureKind::Forbidden,
        (_, 300..400 | 404 | 405, _) => FailureKind::NoSuchModel,
        (_, 429 | 529, _) => FailureKind::RateLimited,
        (_, 408 | 409 | 425 | 499.., _) => FailureKind::Transient,
        _ => FailureKind::Rejected,
    }
}

#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests use each of them")]
fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

/// The text that the pattern's first group matches.
fn capture<'a>(pattern: &Regex, text: &'a str) -> Option<&'a str> {
    Some(pattern.captures(text)?.get(1)?.as_str())
}

fn stated_window(body: &str) -> Option<u32> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let leads = r#"(?:context|model|prompt|input) length (?:is|of)(?: only)?|token limit:|exceeds the limit of|must be <=|context size is|configured limit of|tokens allowed|context size|"n_ctx":|tokens >|should be \[1,"#;
        compile(&format!(r"(?:{leads}) ?\(?(\d{{3,9}})"))
    });
    capture(&PATTERN, body)?.parse().ok()
}

/// The account's limit of tokens a minute, if the error names it.
fn stated_limit(body: &str) -> Option<u32> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| compile(r"limit:? (\d{3,9}), requested"));
    capture(&PATTERN, body)?.parse().ok()
}

/// The wait that Gemini gives in an error's body.
fn stated_wait(body: &str) -> Option<Duration> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| compile(r#""retryDelay":\s*"([\d.]+)s""#));
    parse_wait(capture(&PATTERN, body)?)
}

/// Parses a `RetryState-After` value: seconds or a date.
pub fn parse_wait(text: &str) -> Option<Duration> {
    const A_YEAR: f64 = 3.2e7;
    match text.trim().parse::<f64>() {
        Ok(seconds) if seconds.is_nan() => None,
        Ok(seconds) => Duration::try_from_secs_f64(seconds.min(A_YEAR)).ok(),
        Err(_) => httpdate::parse_http_date(text.trim()).ok()?.duration_since(std::time::SystemTime::now()).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::FailureKind::*;
    use super::*;

    #[test]
    fn the_body_counts_before_the_status() {
        let message = |text: &str| serde_json::json!({"error": {"message": text}}).to_string();
        let code = |code: &str| serde_json::json!({"error": {"code": code, "message": "m"}}).to_string();
        for (provider, status, body, kind) in [
            ("openai", 400, message("This model's maximum context length is 8192 tokens"), Overflow(Some(8192))),
            ("llamacpp", 500, message("exceeds the available context size (4096 tokens)"), Overflow(Some(4096))),
            ("anthropic", 400, message("prompt is too long: 210000 tokens > 200000 maximum"), Overflow(Some(200000))),
            ("dashscope", 400, message("Range of input length should be [1, 30720]"), Overflow(Some(30720))),
            ("openai", 400, message("Your input exceeds the context window"), Overflow(None)),
            ("vllm", 400, message("longer than the maximum model length of 4096"), Overflow(Some(4096))),
            ("groq", 413, code("rate_limit_exceeded"), RateLimited),
            ("openai", 429, code("insufficient_quota"), NoQuota),
            ("dashscope", 429, code("insufficient_quota"), RateLimited),
            ("dashscope", 400, code("Arrearage"), NoQuota),
            ("zai", 429, code("1113"), NoQuota),
            ("zai", 429, code("1302"), RateLimited),
            ("gemini", 400, format!("[{}]", message("Please pass a valid API key")), BadKey),
            ("gemini", 429, r#"[{"error":{"details":[{"retryDelay": "3600s"}]}}]"#.into(), NoQuota),
            ("openrouter", 403, message("input was flagged"), Rejected),
            ("openrouter", 200, code("429"), RateLimited),
            ("openrouter", 200, code("401"), BadKey),
            ("anthropic", 200, r#"{"error":{"type":"overloaded_error"}}"#.into(), Transient),
            ("vllm", 404, r#"{"object":"error","message":"no such model"}"#.into(), NoSuchModel),
            ("x", 400, message("This model's maximum prompt length is 131072 but it has 9"), Overflow(Some(131072))),
            ("x", 400, message("Please reduce the length of the messages or completion."), Overflow(None)),
            ("x", 400, message("Input is too long for requested model."), Overflow(None)),
            ("x", 400, message("Your request exceeded model token limit: 262144"), Overflow(Some(262144))),
            ("x", 400, message("invalid params, context window exceeds limit"), Overflow(None)),
            ("x", 400, message("prompt token count of 90000 exceeds the limit of 64000"), Overflow(Some(64000))),
            ("x", 400, message("The number of tokens to keep is greater than the context length"), Overflow(None)),
            ("x", 422, message("`inputs` tokens + `max_new_tokens` must be <= 4096"), Overflow(Some(4096))),
            ("openai", 429, message("Request too large for m: Limit 30000, Requested 41000."), OverLimit(Some(30000))),
            ("groq", 413, message("Request too large, per minute: Limit 6000, Requested 9000"), OverLimit(Some(6000))),
            ("openai", 429, message("Rate limit reached: Limit 30000, Used 29000, Requested 4100."), RateLimited),
            ("x", 413, "<html>Request Entity Too Large</html>".into(), OverLimit(None)),
            ("x", 400, message("Too many tokens, please wait before trying again."), RateLimited),
            (
                "openai",
                429,
                r#"{"error":{"code":"insufficient_quota","message":"Allocated quota exceeded"}}"#.into(),
                RateLimited,
            ),
            ("x", 403, "<html>Blocked. Unauthorized traffic</html>".into(), Rejected),
            ("x", 403, message("This API key is disabled"), BadKey),
            ("x", 403, message("Country, region, or territory not supported"), Forbidden),
            ("x", 400, r#"{"error":{"message":"m","failed_generation":"prompt is too long"}}"#.into(), Rejected),
            (
                "openai",
                200,
                r#"{"response":{"instructions":"usage limit","error":{"code":"server_error"}}}"#.into(),
                Transient,
            ),
            ("openai", 200, r#"{"response":{"error":{"code":"bio_policy","message":"m"}}}"#.into(), Rejected),
            (
                "openai",
                200,
                r#"{"type":"error","code":"context_length_exceeded","message":"m"}"#.into(),
                Overflow(None),
            ),
            ("openai", 404, message("Item with id 'rs_1' not found. Items are not persisted when"), StaleReasoning),
            ("openai", 404, message("This model is only supported in v1/responses"), NeedsResponses),
            ("x", 502, "<html>Bad Gateway</html>".into(), Transient),
        ] {
            assert_eq!(RequestFailure::of_body(provider, status, &body, None).kind, kind, "{provider} {body}");
        }
    }
}
