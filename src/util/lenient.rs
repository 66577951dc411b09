//! Reads any type from a file that a person wrote, in any format. Each numeric field follows the rule of [`Number`], and
//! a key that is nearly a known one is noted.

use std::cell::RefCell;
use std::fmt;
use std::path::Path;

use serde::de::value::StrDeserializer;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::number::{Number, out_of_range};

/// A key that its table does not have, and the known key that it resembles.
struct NearMiss {
    written: String,
    known: &'static str,
}

pub fn read<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::deserialize(Lenient { inner: deserializer, keys: &[], near_misses: None })
}

/// For a format that allows unknown keys. It warns of each that is nearly a known one.
pub fn read_warning_of_typos<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
    file: &Path,
) -> Result<T, D::Error> {
    let near_misses = RefCell::default();
    let value = T::deserialize(Lenient { inner: deserializer, keys: &[], near_misses: Some(&near_misses) })?;
    for NearMiss { written, known } in near_misses.into_inner() {
        tracing::warn!("{}: `{written}` is not a known key, and is ignored; did you mean `{known}`?", file.display());
    }
    Ok(value)
}

/// The known key that differs from this unknown one only by a slip, by letter case, or by a suffix such as `_sec`.
pub fn nearest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const MAX_KEY_BYTES: usize = 80;
    let written = Some(written).filter(|key| key.len() <= MAX_KEY_BYTES)?.to_lowercase().replace('-', "_");
    let distance = |key: &'a str| match strsim::damerau_levenshtein(&written, key) {
        slips if slips <= 1 + usize::from(key.len() >= 8) => Some((slips, key)),
        slips => key.strip_prefix(&written).filter(|rest| rest.starts_with('_')).map(|_| (slips, key)),
    };
    known.into_iter().filter_map(distance).min().map(|(_, key)| key)
}

/// Wraps each of serde's parts in turn, so that it reaches every nested value.
struct Lenient<'a, T> {
    inner: T,
    /// Those of the struct that is being read, if one is.
    keys: &'static [&'static str],
    near_misses: Option<&'a RefCell<Vec<NearMiss>>>,
}

impl<'a, T> Lenient<'a, T> {
    fn around<U>(&self, inner: U) -> Lenient<'a, U> {
        Lenient { inner, keys: &[], near_misses: self.near_misses }
    }
}

/// Hands a number to a field's own visitor while the format still knows its place in the file.
struct NumberField<V> {
    visitor: V,
    is_whole: bool,
}

impl<'de, V: Visitor<'de>> NumberField<V> {
    fn take<E: Error>(self, number: Result<Number, String>) -> Result<V::Value, E> {
        let number = number.map_err(E::custom)?;
        if !self.is_whole {
            return self.visitor.visit_f64(number.into());
        }
        let whole = number.whole().map_err(E::custom)?;
        let taken = match (u64::try_from(whole), i64::try_from(whole)) {
            (Ok(whole), _) => self.visitor.visit_u64::<E>(whole).ok(),
            (_, Ok(whole)) => self.visitor.visit_i64::<E>(whole).ok(),
            _ => None,
        };
        taken.ok_or_else(|| E::custom(out_of_range(whole)))
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for NumberField<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_whole { "a whole number" } else { "a number" })
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<V::Value, E> {
        self.take(Ok(Number::Whole(number.into())))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<V::Value, E> {
        self.take(Ok(Number::Whole(number.into())))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<V::Value, E> {
        self.take(Number::of(number))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<V::Value, E> {
        self.take(Number::parse(text))
    }
}

macro_rules! numbers {
    ($is_whole:literal: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.inner.deserialize_any(NumberField { visitor, is_whole: $is_whole })
        }
    )*};
}

macro_rules! unchanged {
    ($($method:ident($($name:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $kind,)* visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($name,)* visitor)
        }
    )*};
}

macro_rules! nested {
    ($($method:ident($($name:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $kind,)* visitor: V) -> Result<V::Value, D::Error> {
            let visitor = self.around(visitor);
            self.inner.$method($($name,)* visitor)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Lenient<'_, D> {
    type Error = D::Error;

    numbers!(true: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    numbers!(true: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    numbers!(false: deserialize_f32 deserialize_f64);
    unchanged! {
        deserialize_any() deserialize_ignored_any() deserialize_identifier() deserialize_bool() deserialize_char()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf() deserialize_unit()
        deserialize_unit_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
    nested! {
        deserialize_option() deserialize_seq() deserialize_map() deserialize_tuple(length: usize)
        deserialize_newtype_struct(name: &'static str) deserialize_tuple_struct(name: &'static str, length: usize)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        let visitor = Lenient { keys, ..self.around(visitor) };
        self.inner.deserialize_struct(name, keys, visitor)
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Lenient<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A struct's own words give its name in the source.
        if self.keys.is_empty() { self.inner.expecting(f) } else { f.write_str("keys with their values") }
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_unit()
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<V::Value, D::Error> {
        let deserializer = self.around(deserializer);
        self.inner.visit_some(deserializer)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<V::Value, D::Error> {
        let deserializer = self.around(deserializer);
        self.inner.visit_newtype_struct(deserializer)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        let items = self.around(items);
        self.inner.visit_seq(items)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        let entries = Lenient { keys: self.keys, ..self.around(entries) };
        self.inner.visit_map(entries)
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Lenient<'_, S> {
    type Value = S::Value;

    /// With `keys`, the seed is that of a struct's key.
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        let Some(near_misses) = self.near_misses.filter(|_| !self.keys.is_empty()) else {
            let deserializer = self.around(deserializer);
            return self.inner.deserialize(deserializer);
        };
        let written = String::deserialize(deserializer)?;
        let key = self.inner.deserialize(StrDeserializer::<D::Error>::new(&written))?;
        if !self.keys.contains(&written.as_str()) {
            let known = nearest(&written, self.keys.iter().copied());
            near_misses.borrow_mut().extend(known.map(|known| NearMiss { written, known }));
        }
        Ok(key)
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Lenient<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        let seed = self.around(seed);
        self.inner.next_element_seed(seed)
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Lenient<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        let seed = Lenient { keys: self.keys, ..self.around(seed) };
        self.inner.next_key_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        let seed = self.around(seed);
        self.inner.next_value_seed(seed)
    }
}
