//! OpenAI's Responses wire format, with no state stored at the server.

mod request;
mod response;

pub use request::{body, fields};
pub use response::absorb;

/// Between two messages of one reply, in its text.
const MESSAGE_GAP: &str = "\n\n";
