//! Finds whole words in source code.

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_word_character(c)).filter(|word| word.starts_with(|c: char| !c.is_numeric()))
}

/// The text before and after each place where the word stands.
pub fn around_word<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let sides = text.match_indices(word).map(|(start, _)| (&text[..start], &text[start + word.len()..]));
    sides.filter(|(before, after)| !before.ends_with(is_word_character) && !after.starts_with(is_word_character))
}

pub fn has_word(text: &str, word: &str) -> bool {
    text.contains(word) && around_word(text, word).next().is_some()
}
