//! What OpenAI's Responses API refuses when it stores nothing.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Response;

const FIELDS: &str = "model stream store include instructions input tools tool_choice parallel_tool_calls text metadata \
    max_output_tokens reasoning prompt_cache_key prompt_cache_options prompt_cache_retention temperature top_p service_tier";
const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
const MAX_ID_LENGTH: usize = 64;

type Checked = Result<(), Response>;

fn require(holds: bool, param: &str, code: &str, message: &str) -> Checked {
    let status = if message.contains("not persisted") { 404 } else { 400 };
    let error = json!({"message": message, "type": "invalid_request_error", "param": param, "code": code});
    if holds { Ok(()) } else { Err(Response::json(status, json!({"error": error}))) }
}

fn only(value: &Value, place: &str, known: &str) -> Checked {
    value.as_object().into_iter().flatten().try_for_each(|(name, _)| {
        let (is_known, param) = (known.split(' ').any(|field| field == name), format!("{place}{name}"));
        require(is_known, &param, "unknown_parameter", &format!("Unknown parameter: '{param}'."))
    })
}

fn short(value: &Value, param: &str) -> Checked {
    let is_short = value.as_str().unwrap_or_default().len() <= MAX_ID_LENGTH;
    require(is_short, param, "string_above_max_length", &format!("Invalid '{param}': string too long."))
}

pub fn check(body: &Value) -> Checked {
    only(body, "", FIELDS)?;
    only(&body["reasoning"], "reasoning.", "effort summary context")?;
    short(&body["prompt_cache_key"], "prompt_cache_key")?;
    let effort = body["reasoning"]["effort"].as_str().unwrap_or("none");
    require(EFFORTS.contains(&effort), "reasoning.effort", "invalid_value", &format!("Invalid value: '{effort}'."))?;
    for name in ["temperature", "top_p"] {
        let message = format!("Unsupported parameter: '{name}' is not supported with this model.");
        require(effort == "none" || body.get(name).is_none(), name, "unsupported_parameter", &message)?;
    }
    let has_room = body["max_output_tokens"].as_u64().is_none_or(|cap| cap >= 16);
    require(has_room, "max_output_tokens", "integer_below_min_value", "Expected a value >= 16.")?;
    for tool in body["tools"].as_array().into_iter().flatten() {
        only(tool, "tools[0].", "type name description parameters strict")?;
        require(tool["strict"] != true, "tools[0]", "invalid_function_parameters", "Every property must be required.")?;
    }
    let input = body["input"].as_array().unwrap();
    let mut ids = BTreeSet::new();
    (0..input.len()).try_for_each(|index| {
        let is_new = input[index]["id"].as_str().is_none_or(|id| ids.insert(id));
        require(is_new, "input", "", "Duplicate item found with id.")?;
        check_item(input, index)
    })
}

fn check_item(input: &[Value], index: usize) -> Checked {
    let (item, place) = (&input[index], format!("input[{index}]."));
    let is_paired =
        |items: &[Value], kind| items.iter().any(|it| it["type"] == kind && it["call_id"] == item["call_id"]);
    let (kind, id) = (item["type"].as_str().unwrap_or("message"), item["id"].as_str());
    if kind != "reasoning" && id.is_some() {
        let is_after_reasoning = index > 0 && input[index - 1]["type"] == "reasoning";
        require(is_after_reasoning, "input", "", "An item was provided without its required 'reasoning' item.")?;
    }
    short(&item["call_id"], &format!("{place}call_id"))?;
    match kind {
        "reasoning" => {
            only(item, &place, "type id summary encrypted_content content")?;
            let missing = format!("Missing required parameter: '{place}summary'.");
            require(item["summary"].is_array(), &format!("{place}summary"), "missing_required_parameter", &missing)?;
            let unstored = "Item not found. Items are not persisted when `store` is set to false.";
            require(item["encrypted_content"].is_string(), "input", "", unstored)?;
            let is_intact = item["encrypted_content"] == super::sealed(id.unwrap_or_default())["encrypted_content"];
            require(is_intact, "", "invalid_encrypted_content", "It could not be verified.")?;
            let next = input[index..].iter().find(|it| it["type"] != "reasoning");
            let is_followed = next.is_some_and(|next| next["type"] == "function_call" || next["role"] == "assistant");
            require(is_followed, "input", "", "An item was provided without its required following item.")
        }
        "function_call" => {
            only(item, &place, "type id call_id name arguments status")?;
            require(id.is_none_or(|id| id.starts_with("fc")), "input", "", "Expected an ID that begins with 'fc'.")?;
            let is_named =
                item["name"].as_str().unwrap().chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            require(is_named, &format!("{place}name"), "invalid_value", "String does not match pattern.")?;
            require(
                is_paired(&input[index..], "function_call_output"),
                "input",
                "",
                "No tool output found for function call.",
            )
        }
        "function_call_output" => {
            only(item, &place, "type call_id output")?;
            require(is_paired(&input[..index], "function_call"), "input", "", "No tool call found for this output.")
        }
        _ => {
            only(item, &place, "type id role content phase status")?;
            item["content"].as_array().into_iter().flatten().try_for_each(|part| {
                only(part, &format!("{place}content[0]."), "type text refusal annotations prompt_cache_breakpoint")?;
                let is_fit = (part["type"] == "input_text") != (item["role"] == "assistant");
                require(is_fit, "input", "invalid_value", "Supported values are: 'output_text' and 'refusal'.")
            })
        }
    }
}
