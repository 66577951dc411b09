//! What an agent is sent. It keeps its own conversation, so it needs only what it has not heard.

use crate::episode::services::RECALL;
use crate::journal::Episode;
use crate::protocol::message::Entry;
use crate::protocol::prompts::{PromptError, Prompts};
use crate::util::text::{Text, tail};

const MAX_RECAP_BYTES: usize = 32 << 10;

/// A program that is killed may not have saved its last moments.
const CUT_OFF: &str = "You were interrupted. Your last tool calls may have run in full or in part, even ones that this \
    conversation does not show, so look before you change anything. Then go on with what you were last told:";

/// For a new conversation: the rules, the task, what any conversation before it said, and the latest assignment.
pub fn opening(episode: &Episode, prompts: &Prompts) -> Result<String, PromptError> {
    let history = episode.own_conversation();
    let request = (!episode.segments_cut_short.is_empty()).then(|| prompts.hand_back_request()).transpose()?;
    let mut assigned = history.entries.iter().filter(|entry| matches!(entry, Entry::Prompt(_)));
    let mut notices =
        history.entries.iter().filter(|entry| matches!(entry, Entry::Notice(text) if Some(text) != request.as_ref()));
    // A recalled agent is to act on its last notice, so that comes last.
    let recall = episode.setbacks.recalled_from.as_ref().and_then(|_| notices.next_back());
    let mut parts = vec![history.system.clone()];
    parts.extend(assigned.next().into_iter().chain(notices).flat_map(Entry::user_parts).cloned());
    if history.turns().next().is_some() {
        let hand_backs = history.turns().filter(|turn| turn.reply.calls.is_empty());
        let said = hand_backs.map(|turn| turn.reply.text.as_str()).collect::<Vec<_>>().join("\n\n");
        parts.push(prompts.agent_recap(tail(&said, MAX_RECAP_BYTES))?);
    }
    parts.extend(was_cut_off_before_a_turn(episode).then(|| CUT_OFF.into()));
    parts.extend(assigned.next_back().into_iter().chain(recall).flat_map(Entry::user_parts).cloned());
    parts.extend(request.filter(|_| episode.was_asked_to_hand_back()));
    Ok(parts.join("\n\n"))
}

/// A tool call is recorded only once it has ended, so a kill during an assignment's first leaves no turn to show it.
fn was_cut_off_before_a_turn(episode: &Episode) -> bool {
    let mut segment = episode.worker.entries.iter().rev().take_while(|entry| !matches!(entry, Entry::Prompt(_)));
    episode.setbacks.cut_off_at == Some(episode.turns()) && segment.all(|entry| entry.as_turn().is_none())
}

/// For a conversation that goes on: all that was said to the Worker since its last turn.
pub fn continuation(episode: &Episode) -> String {
    // The first entry is the task, which every conversation has heard.
    let entries = &episode.own_conversation().entries[1..];
    let last_turn = entries.iter().rposition(|entry| entry.as_turn().is_some());
    let assigned = entries.iter().rposition(|entry| matches!(entry, Entry::Prompt(_))).unwrap_or(0);
    let is_in_mid_work = |place: &usize| entries[*place].as_turn().is_some_and(|turn| !turn.reply.calls.is_empty());
    let was_cut_off = last_turn.filter(is_in_mid_work) > Some(assigned) && !episode.was_asked_to_hand_back();
    let was_cut_off = was_cut_off || was_cut_off_before_a_turn(episode);
    // Its conversation is in the sandbox, and so may have gone back to before the assignment.
    let was_set_back = episode.setbacks.told_at == Some(episode.turns());
    // An agent that a limit cut off is recalled for its services, and is not to go on with its work.
    let is_work_over = episode.setbacks.recalled_from.as_ref().is_some_and(|end| end.state.is_some());
    let was_cut_off = was_cut_off && !is_work_over;
    // After a second interruption the last notice alone would lack what the first had listed.
    let first = match entries.iter().position(|entry| matches!(entry, Entry::Notice(text) if text.ends_with(RECALL))) {
        Some(recall) if is_work_over => recall,
        _ if was_cut_off || was_set_back => assigned,
        _ => last_turn.map_or(0, |place| place + 1),
    };
    let told = entries[first..].iter().flat_map(Entry::user_parts).cloned();
    Vec::from_iter(was_cut_off.then(|| Text::from(CUT_OFF)).into_iter().chain(told)).join("\n\n")
}
