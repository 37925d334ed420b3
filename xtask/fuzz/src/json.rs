//! A mutator that changes one value of a JSON document. Changes to single bytes seldom give valid
//! JSON.

use fastrand::Rng;
use serde_json::Value;

use crate::shown::FOREIGN_TAG;

const WHOLE: [u64; 9] = [0, 1, 2, 255, 65_535, 1 << 31, u32::MAX as u64, 1 << 63, u64::MAX];
const REAL: [f64; 7] = [0.0, -1.0, 0.5, 5e-324, 1e19, f64::MAX, f64::MIN];
const TEXT: [&str; 6] = ["", "\x1b[2J\r\u{9b}\n", FOREIGN_TAG, "µ語🙂", "=1;2", "9.0.0"];

/// Changes the document in the first `size` bytes of `room`, and returns its new size, which is at
/// most `most`. If it returns `None`, the caller should use libFuzzer's own mutator.
pub fn mutate(room: &mut [u8], size: usize, most: usize, seed: u32) -> Option<usize> {
    let mut rng = Rng::with_seed(seed.into());
    (rng.u8(..4) > 0).then_some(())?;
    let mut document: Value = serde_json::from_slice(&room[..size]).ok()?;
    let donor = pick(&mut document, &mut rng).clone();
    change(pick(&mut document, &mut rng), donor, &mut rng);
    let bytes = serde_json::to_vec(&document).ok()?;
    room[..most].get_mut(..bytes.len())?.copy_from_slice(&bytes);
    Some(bytes.len())
}

/// Picks a value by descending at random, so that the items of a long list are not picked nearly
/// every time.
fn pick<'a>(value: &'a mut Value, rng: &mut Rng) -> &'a mut Value {
    let (count, stops) = match value {
        Value::Array(items) => (items.len(), rng.u8(..4) == 0),
        Value::Object(fields) => (fields.len(), rng.u8(..16) == 0),
        _ => (0, true),
    };
    if stops || count == 0 {
        return value;
    }
    let place = rng.usize(..count);
    match value {
        Value::Array(items) => pick(&mut items[place], rng),
        Value::Object(fields) => pick(fields.values_mut().nth(place).unwrap(), rng),
        _ => unreachable!("nothing else has a count"),
    }
}

fn change(value: &mut Value, donor: Value, rng: &mut Rng) {
    let whole = match rng.bool() {
        true => WHOLE[rng.usize(..WHOLE.len())],
        false => rng.u64(..) >> rng.u32(..64),
    };
    match (&mut *value, rng.u8(..8)) {
        (_, 0) => *value = donor,
        (Value::Bool(it), _) => *it = !*it,
        (Value::Number(it), 2..) if it.is_f64() => *value = REAL[rng.usize(..REAL.len())].into(),
        (Value::Number(_), 2..) | (Value::Null, 3..) => *value = whole.into(),
        (Value::String(_) | Value::Null, 2..) => *value = TEXT[rng.usize(..TEXT.len())].into(),
        (Value::Array(items), 5..) => items.extend(rng.choice(&*items).cloned()),
        (Value::Array(items), 3..) => items.truncate(rng.usize(..=items.len().min(3))),
        (Value::Array(items), _) => items.retain(|_| rng.bool()),
        (Value::Object(fields), 2..) => fields.retain(|_, _| rng.u8(..8) > 0),
        _ => *value = Value::Null,
    }
}
