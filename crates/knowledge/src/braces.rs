//! The `{field}` syntax that templates and the texts of findings share.

/// A part of a text that has fields.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TextPiece<'a> {
    /// Text outside braces. `{{` and `}}` each give one literal brace.
    Fixed(&'a str),
    /// What stands between a pair of braces.
    Field(&'a str),
}

/// Splits `text` at its braces. Fails with the reason if a brace has no partner.
pub fn split(mut text: &str) -> Result<Vec<TextPiece<'_>>, &'static str> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let (piece, length) = match text.find(['{', '}']).unwrap_or(text.len()) {
            0 if text.starts_with("{{") || text.starts_with("}}") => {
                (TextPiece::Fixed(&text[..1]), 2)
            }
            0 => {
                let end = text.find('}').filter(|&end| end > 0);
                let end = end.ok_or("a brace has no partner; write {{ or }} for a literal one")?;
                (TextPiece::Field(&text[1..end]), end + 1)
            }
            length => (TextPiece::Fixed(&text[..length]), length),
        };
        pieces.push(piece);
        text = &text[length..];
    }
    Ok(pieces)
}

/// Gives a field's label and its kind: `lanes` and `n` for `{lanes=n}`. A field that has no label
/// is known by its kind.
pub fn label_and_kind(field: &str) -> (&str, &str) {
    field.split_once('=').unwrap_or((field.trim_end_matches(":x"), field))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_pieces_make_up_the_text(text in "[{}aµ=]{0,12}") {
            let written = |piece: &TextPiece<'_>| match piece {
                TextPiece::Fixed(fixed) => fixed.replace('{', "{{").replace('}', "}}"),
                TextPiece::Field(field) => format!("{{{field}}}"),
            };
            match split(&text) {
                Ok(pieces) => prop_assert_eq!(&pieces.iter().map(written).collect::<String>(), &text),
                Err(_) => prop_assert!(text.contains(['{', '}']), "{}", text),
            }
        }
    }
}
