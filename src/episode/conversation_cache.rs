//! What is worked out from a role's conversation for a request, kept so that the next turn adds only its own part.

use std::collections::HashSet;

use crate::model::BodyCache;
use crate::protocol::compaction::Compaction;
use crate::protocol::message::{Conversation, Entry};

/// It holds for one segment of one Worker, in which the history only gains turns and notices. Any other use starts with
/// an empty one.
#[derive(Default)]
pub struct ConversationCache {
    entries_seen: usize,
    call_ids: HashSet<String>,
    rendered: Option<Rendered>,
}

/// A conversation as a compaction leaves it.
pub struct Rendered {
    compaction: Compaction,
    pub conversation: Conversation,
    pub size: usize,
    pub body: BodyCache,
}

impl ConversationCache {
    /// Adds the entries that are new. No compaction covers them, since each was chosen before they came.
    pub fn catch_up(&mut self, history: &[Entry]) {
        let new = history.get(self.entries_seen..).unwrap_or_default();
        let calls = new.iter().filter_map(Entry::as_turn).flat_map(|turn| &turn.reply.calls);
        self.call_ids.extend(calls.map(|call| call.id.clone()));
        if let Some(rendered) = &mut self.rendered {
            rendered.conversation.entries.extend_from_slice(new);
            rendered.size += new.iter().map(Entry::size).sum::<usize>();
        }
        self.entries_seen = history.len();
    }

    pub fn has_call_id(&self, id: &str) -> bool {
        self.call_ids.contains(id)
    }

    /// Calls `render` only if the compaction is not the last one.
    pub fn rendered<E>(
        &mut self,
        compaction: Compaction,
        render: impl FnOnce() -> Result<Conversation, E>,
    ) -> Result<&Rendered, E> {
        let rendered = match self.rendered.take().filter(|last| last.compaction == compaction) {
            Some(last) => last,
            None => {
                let conversation = render()?;
                Rendered { compaction, size: conversation.size(), conversation, body: BodyCache::default() }
            }
        };
        Ok(self.rendered.insert(rendered))
    }
}
