//! Unless a test says otherwise, each result is what RocketMQ 5.5.0's filter gives.

use super::*;

/// `a=1,b=2` as a record stores it.
fn stored(pairs: &str) -> Vec<u8> {
    pairs.replace('=', "\x01").replace(',', "\x02").into_bytes()
}

fn matches(text: &str, pairs: &str) -> bool {
    Expression::parse(text)
        .unwrap_or_else(|error| panic!("{text}: {error}"))
        .matches(&stored(pairs))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    True,
    False,
    Unknown,
    /// Nothing around it can deliver the message.
    Rejects,
}
use Outcome::*;

#[track_caller]
fn check(cases: &[(&str, &str, Outcome)]) {
    for &(text, pairs, expected) in cases {
        let outcome = match text {
            _ if matches(text, pairs) => True,
            _ if matches(&format!("NOT ({text})"), pairs) => False,
            _ if matches(&format!("({text}) OR TRUE"), pairs) => Unknown,
            _ => Rejects,
        };
        assert_eq!(outcome, expected, "{text} with {pairs}");
    }
}

fn refusal(text: &str) -> String {
    Expression::parse(text).expect_err(text).to_string()
}

fn joined(count: usize, joint: &str, term: impl Fn(usize) -> String) -> String {
    (0..count).map(term).collect::<Vec<_>>().join(joint)
}

#[test]
fn everyday_filters() {
    let filter = "(TAGS is not null and TAGS in ('TagA', 'TagB')) and (a between 0 and 3)";
    check(&[
        (filter, "TAGS=TagB,a=3", True),
        (filter, "TAGS=TagB,a=4", False),
        (filter, "a=3", False),
        ("a = 1 OR b = 1 AND c = 1", "a=1,b=0,c=0", True),
        ("a = 'it''s' AND b <> '订单'", "a=it's,b=订", True),
        ("a NOT IN ('x', 'yy', '')", "a=y", True),
        ("a NOT BETWEEN 5 AND 1", "a=3", True),
        ("a>=-1.5e0AND $b_2<+.5", "a=-1.5,$b_2=0.25", True),
        ("a /* one */ = -- two\n 1", "a=1", True),
        ("a = --1", "a=1", True),
        ("A = 1", "a=1", Unknown),
        ("a = 2", "a=1,a=2,a=", True),
    ]);
    assert!(matches("a = 1 -- it's the last line", "a=1"));
}

#[test]
fn a_missing_property_is_mostly_unknown() {
    check(&[
        ("x = 1", "", Unknown),
        ("x <> 1", "", Unknown),
        ("1 = x", "", False),
        ("1 <> x", "", True),
        ("x = y", "", True),
        ("1 < x", "", Unknown),
        ("x NOT IN ('a')", "", Unknown),
        ("x IS NULL", "x=", True),
        ("(x > 1) IS NULL", "", True),
        ("x = 1 AND FALSE", "", False),
        ("x = 1 OR FALSE", "", Unknown),
        ("a BETWEEN x AND 1", "a=2", False),
        ("a BETWEEN x AND 3", "a=2", Unknown),
    ]);
}

#[test]
fn a_property_is_read_as_the_type_that_it_meets() {
    check(&[
        ("a > 5", "a=5.5", Rejects),
        ("a > 5.0", "a=5.5", True),
        ("a > 5L", "a=2147483648", Rejects),
        ("a < 2147483648", "a=-9223372036854775808", True),
        ("a > -2147483648", "a=2147483648", True),
        ("a = 7", "a=+007", True),
        ("a = 12", "a=１٢", True),
        ("a = 7", "a= 7", Rejects),
        ("a = 7.0", "a= 7f\t", True),
        ("a = 10.5", "a=0x1.5p3", True),
        ("a = 16.0", "a=0x10", Rejects),
        ("a > 1e308", "a=-NaN", True),
        ("a > 1e308", "a=1e99999999999999999999", True),
        ("a > 1.0", "a=inf", Rejects),
        ("a = 0.1", "a=0.1000000000000000055511151231257827", True),
        ("a < b", "a=9,b=10", True),
        ("a < b", "a=-0,b=0", True),
        ("a = b", "a=1,b=1.0", False),
        ("a < b", "a=x,b=y", Rejects),
        ("'1' = 1", "", True),
        ("a = TRUE", "a=tRuE", True),
        ("a = FALSE", "a=junk", True),
        ("TRUE = a", "a=true", Rejects),
    ]);
}

#[test]
fn an_unreadable_property_counts_only_if_it_is_reached() {
    check(&[
        ("b = 1 OR a = 1", "a=x,b=1", True),
        ("a = 1 OR b = 1", "a=x,b=1", Rejects),
        ("x = 1 AND a = 1", "a=x", Rejects),
        ("a BETWEEN 2.5 AND 3", "a=1.5", False),
        ("a BETWEEN 0.5 AND 3", "a=1.5", Rejects),
        ("x > -(a = 1)", "a=x", Unknown),
        ("x = -(a = 1)", "a=x", Rejects),
    ]);
}

#[test]
fn signs_and_not_bind_tightest() {
    check(&[
        ("a", "a=true", False),
        ("NOT a", "a=true", True),
        ("NOT a = 1", "a=2", False),
        ("NOT (a = 1)", "a=2", True),
        ("-a < 1", "a=5", Unknown),
        ("+a IN ('5')", "a=5", True),
        ("a > 1 = TRUE", "a=5", True),
    ]);
}

#[test]
fn searches_are_false_without_text_to_search() {
    check(&[
        ("a CONTAINS 'b' AND a STARTSWITH 'a' AND a ENDSWITH 'c'", "a=abc", True),
        ("a NOT CONTAINS 'x' AND a NOT STARTSWITH 'c' AND a NOT ENDSWITH 'a'", "a=abc", True),
        ("x CONTAINS 'a'", "", False),
        ("x NOT CONTAINS 'a'", "", False),
        ("a STARTSWITH ''", "a=abc", False),
        ("a NOT STARTSWITH ''", "a=abc", False),
        ("1 NOT ENDSWITH '2'", "", False),
    ]);
}

#[test]
fn a_refusal_gives_the_place_and_the_remedy() {
    for (text, position, remedy) in [
        ("", 1, "ends too soon"),
        ("*", 1, "TRUE matches every message"),
        ("a != 1", 3, "write <>"),
        ("a == 1", 4, "expected a property's name"),
        ("a = '订单' && b", 10, "write AND"),
        ("a = \"x\"", 5, "single quotes"),
        ("a = 'x''", 5, "never ends"),
        ("a = 1 /*/", 7, "close it with */"),
        ("a.b = 1", 2, "a name has only"),
        ("(a = 1", 7, "or )"),
        ("a > 'x'", 5, "without quotes"),
        ("NOT a > 1", 1, "parentheses around what follows NOT"),
        ("a = NULL", 1, "IS NULL"),
        ("a IS TRUE", 6, "IS NOT NULL"),
        ("TRUE = 1", 1, "compare a property"),
        ("a BETWEEN 2 AND 1", 11, "lower one first"),
        ("a IN (1)", 7, "a string in single quotes"),
        ("'x' IN ('x')", 1, "property's name before it"),
        ("a = 1 AND 2", 11, "not a condition"),
        ("a = 9223372036854775808", 5, "too large"),
        ("a = 1e309", 5, "too large"),
        ("a = \x1b", 5, "\\u{1b}"),
    ] {
        let message = refusal(text);
        let placed = message.contains(&format!("at character {position}: "));
        assert!(placed && message.contains(remedy), "{text}: {message}");
    }
}

/// RocketMQ runs the start of each of these, and drops the rest.
#[test]
fn unlike_in_rocketmq_nothing_may_follow_the_end() {
    assert!(refusal("a LIKE 'x%'").contains("use CONTAINS"));
    assert!(refusal("a = 1 b = 2").contains("found \"b\""));
    assert!(refusal("a = 1) OR (b = 2").contains("found \")\""));
    assert!(refusal("a > 1 + 2").contains("found \"+\""));
    assert!(refusal("a = 007").contains("starts with a zero"));
}

#[test]
fn unlike_in_rocketmq_zero_has_all_its_forms() {
    check(&[("a > 0.0", "a=0.5", True), ("a > 0L AND b = 1", "a=1,b=2", False)]);
}

#[test]
fn long_flat_expressions_work_up_to_the_limits() {
    let any = |count| joined(count, " OR ", |n| format!("a={n}"));
    assert!(matches(&any(MAX_TERMS), "a=2047") && !matches(&any(MAX_TERMS), "a=2048"));
    assert!(refusal(&any(MAX_TERMS + 1)).contains("2048 terms"));

    let all = joined(1500, " AND ", |n| format!("p{n}={n}"));
    let pairs = joined(1500, ",", |n| format!("p{n}={n}"));
    assert!(matches(&all, &pairs) && !matches(&all, &(pairs + ",p700=0")));

    let list = format!("a IN ({})", joined(3000, ",", |n| format!("'v{}'", n * 2)));
    let list = Expression::parse(&list).unwrap();
    assert!((0..6000).all(|n| list.matches(&stored(&format!("a=v{n}"))) == (n % 2 == 0)));

    let searches = |count| joined(count, " OR ", |n| format!("a CONTAINS '<{n}>'"));
    assert!(matches(&searches(MAX_SEARCHES), "a=x<31>x"));
    assert!(refusal(&searches(MAX_SEARCHES + 1)).contains("32 CONTAINS"));
    assert!(refusal(&joined(9, " OR ", |n| format!("a CONTAINS '{n:65}'"))).contains("as four"));

    let padded = |length: usize| "TRUE".to_owned() + &" ".repeat(length - 4);
    assert!(matches(&padded(MAX_TEXT_BYTES), ""));
    assert!(refusal(&padded(MAX_TEXT_BYTES + 1)).contains("32768 bytes"));
}

#[test]
fn depth_is_bounded_however_it_is_reached() {
    let nested = |depth: usize| "x = 1 OR a = 1 AND (".repeat(depth) + "TRUE" + &")".repeat(depth);
    let test = move || {
        assert!(matches(&nested(MAX_NESTING), "a=1"));
        assert!(matches(&("a = 1".to_owned() + &" = TRUE".repeat(190)), "a=1"));
        for text in [
            nested(MAX_NESTING + 1),
            "(".repeat(30_000),
            "NOT ".repeat(8000),
            "-".repeat(30_000),
            "a=".repeat(16_000),
            "a".to_owned() + &" ENDSWITH 'a'".repeat(2000),
        ] {
            assert!(refusal(&text).contains("nested more than 32"));
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(test).unwrap().join().unwrap();
}

#[test]
fn matching_allocates_nothing() {
    let text = "TAGS IN ('a', 'b') AND n > 3 AND price < 9.5 AND city CONTAINS 'ub'";
    let expression = Expression::parse(text).unwrap();
    let properties = stored("UNIQ_KEY=AB,TAGS=b,n=4,price=9.25,city=Dublin");
    let counted = allocation_counter::measure(|| assert!(expression.matches(&properties)));
    assert_eq!(counted.count_total, 0);
}

#[test]
fn cost_grows_with_the_expression_and_with_what_it_reads() {
    let cost = |text: &str, length: usize| Expression::parse(text).unwrap().cost(length);
    assert!(cost("a = 1", 1000) >= 1000);
    assert!(cost(&joined(1000, " OR ", |n| format!("a={n}")), 0) >= 1000 * 16);
    assert!(cost(&joined(30, " OR ", |n| format!("a CONTAINS '{n}'")), 1000) >= 30 * 1000);
    assert_eq!(cost("a = 1", usize::MAX), usize::MAX);
}
