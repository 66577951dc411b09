//! The messages of a single call, as question files hold them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::protocol::message::{Conversation, Entry, Reply, Turn};
use crate::util::any_case::AnyCase;
use crate::util::text::Text;

#[serde_with::serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    #[serde_as(deserialize_as = "AnyCase")]
    pub role: Speaker,
    pub content: Text,
}

impl Message {
    pub fn pair(system: &str, user: &str) -> Vec<Self> {
        vec![Self { role: Speaker::System, content: system.into() }, Self { role: Speaker::User, content: user.into() }]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    System,
    User,
    Assistant,
}

pub fn conversation(messages: &[Message]) -> Conversation {
    let mut conversation = Conversation::default();
    for Message { role, content } in messages {
        match role {
            Speaker::System => conversation.system = content.clone(),
            Speaker::User => conversation.entries.push(Entry::prompt(content.clone())),
            Speaker::Assistant => {
                let reply = Arc::new(Reply::saying(&**content));
                conversation.entries.push(Entry::Turn(Turn::of(reply)));
            }
        }
    }
    conversation
}
