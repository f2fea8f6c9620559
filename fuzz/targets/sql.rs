//! A SQL92 expression, then a zero byte and the properties to run it on.
#![no_main]

use ringmq_records::sql::Expression;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (text, properties) = bytes.split_at(bytes.iter().take_while(|byte| **byte != 0).count());
    let (text, properties) = (String::from_utf8_lossy(text), properties.get(1..).unwrap_or(&[]));
    let expression = match Expression::parse(&text) {
        Ok(expression) => expression,
        Err(error) => return assert!(!error.to_string().contains(char::is_control)),
    };
    let matches = expression.matches(properties);
    // These may be refused for their length or depth.
    if let Ok(same) = Expression::parse(&format!("NOT NOT ({text})")) {
        assert_eq!(same.matches(properties), matches);
    }
    if let Ok(opposite) = Expression::parse(&format!("NOT ({text})")) {
        assert!(!(matches && opposite.matches(properties)));
    }
});
