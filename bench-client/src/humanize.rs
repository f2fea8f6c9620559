//! Numbers as people read them.

/// Rounds a number and groups its digits: `1,234,567`.
pub(crate) fn grouped(number: f64) -> String {
    let mut text = format!("{number:.0}");
    for at in (1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(at, ',');
    }
    text
}

pub(crate) fn time(micros: f64) -> String {
    match micros {
        ..999.5 => format!("{micros:.0} µs"),
        ..9995.0 => format!("{:.2} ms", micros / 1e3),
        ..99_950.0 => format!("{:.1} ms", micros / 1e3),
        ..999_500.0 => format!("{:.0} ms", micros / 1e3),
        _ => format!("{:.2} s", micros / 1e6),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well() {
        let numbers = [0.0, 999.4, 999.6, 123_456.0, 1_234_567.0];
        assert_eq!(numbers.map(grouped), ["0", "999", "1,000", "123,456", "1,234,567"]);
        assert_eq!(
            [94.2, 999.7, 25_300.0, 2e6].map(time),
            ["94 µs", "1.00 ms", "25.3 ms", "2.00 s"]
        );
    }
}
