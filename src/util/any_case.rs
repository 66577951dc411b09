//! Letter case in the values that files share with flags.

use serde::{Deserialize, Deserializer};

/// Reads a flag's value from a file as the command line would: in any letter case.
pub struct AnyCase;

impl<'de, T: clap::ValueEnum> serde_with::DeserializeAs<'de, T> for AnyCase {
    fn deserialize_as<D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        let word = String::deserialize(deserializer)?;
        T::from_str(word.trim(), true).map_err(|_| {
            let known = T::value_variants().iter().filter_map(T::to_possible_value);
            let known: Vec<_> = known.map(|value| format!("`{}`", value.get_name())).collect();
            serde::de::Error::custom(format!("unknown value {word:?}, expected one of {}", known.join(", ")))
        })
    }
}
