use ringmq_remoting::frame::frame_len;
use ringmq_remoting::limits::*;
use ringmq_remoting::pull::{PullRequest, PullResponse};
use ringmq_remoting::*;

use crate::{SEND_JSON, json_frame};

fn decode(frame: &[u8]) -> Result<Command, DecodeError> {
    Decoder::new().decode(frame).map(|frame| Command::from(&frame))
}

#[test]
fn a_bad_prefix_is_refused_before_the_frame_arrives() {
    assert_eq!(frame_len(&SEND_JSON[..3]), Ok(None));
    assert_eq!(frame_len(&SEND_JSON[..4]), Ok(Some(SEND_JSON.len())));
    let largest = MAX_FRAME_BYTES as i32 - 4;
    assert_eq!(frame_len(&largest.to_be_bytes()), Ok(Some(MAX_FRAME_BYTES)));
    for len in [largest + 1, i32::MAX, i32::MIN, -1, 0, 3] {
        assert!(matches!(frame_len(&len.to_be_bytes()), Err(DecodeError::FrameLength(_))), "{len}");
    }
    assert_eq!(frame_len(&[0, 0, 1, 0, 2, 0, 0, 1]), Err(DecodeError::UnknownCodec(2)));
    assert_eq!(frame_len(&[0, 0, 0, 8, 0, 0, 0, 5]), Err(DecodeError::HeaderLength(5)));
}

#[test]
fn a_pull_may_mix_numbers_and_strings_as_from_cpp() {
    let command = decode(&json_frame(
        r#"{"code":11,"extFields":{"commitOffset":"0","consumerGroup":"g","maxMsgNums":32,"queueId":1,
        "queueOffset":"9007199254740993","subVersion":"5","subscription":"A || B","suspendTimeoutMillis":"15000",
        "sysFlag":6,"topic":"T","on":true,"none":null,"deep":[{"a":["}"]},1.5e3]},
        "flag":0,"language":"CPP","opaque":-7,"remark":"","unknown":{"code":1},"version":63}
        "#,
    ))
    .unwrap();
    assert_eq!(
        (command.head.code, command.head.opaque, command.head.language),
        (11, -7, Language::CPP)
    );
    assert_eq!(
        (command.get("on"), command.get("none"), command.get("deep")),
        (Some("true"), None, None)
    );
    assert_eq!(command.remark, None);
    let pull = PullRequest::parse(&command.as_frame()).unwrap();
    assert_eq!(
        (pull.queue_id, pull.queue_offset, pull.max_messages),
        (1, 9_007_199_254_740_993, 32)
    );
    assert!(
        pull.may_suspend()
            && pull.has_subscription()
            && pull.filters_by_tag()
            && !pull.commits_offset()
    );

    for codec in [Codec::Json, Codec::Binary] {
        let mut bytes = Vec::new();
        pull.write(&mut bytes, Head::request(codec, 11, 1));
        assert_eq!(PullRequest::parse(&decode(&bytes).unwrap().as_frame()), Ok(pull));
    }
}

#[test]
fn a_response_is_written_exactly_so() {
    let header =
        PullResponse { next_begin_offset: 5, min_offset: 1, max_offset: 9, suggest_broker_id: 0 };
    let mut bytes = Vec::new();
    header.write(&mut bytes, Head::request(Codec::Json, 11, 42).response(0), Some("FOUND"), 3);
    assert_eq!(
        str::from_utf8(&bytes[8..]).unwrap(),
        r#"{"code":0,"extFields":{"suggestWhichBrokerId":"0","nextBeginOffset":"5","minOffset":"1","maxOffset":"9"},"flag":1,"language":"JAVA","opaque":42,"remark":"FOUND","version":479}"#
    );
    bytes.extend(b"abc");
    let response = decode(&bytes).unwrap();
    assert_eq!(
        (PullResponse::parse(&response.as_frame()), &response.body[..]),
        (Ok(header), &b"abc"[..])
    );
}

#[test]
fn text_that_is_not_unicode_is_replaced() {
    let command = decode(&json_frame(b"{\"remark\":\"\xb6\xa9\",\"extFields\":{\"a\":\"x\\n\xff\",\"b\":\"\\ud83d\\ude00\\ud83d!\"}}")).unwrap();
    assert_eq!(command.remark.as_deref(), Some("\u{fffd}\u{fffd}"));
    assert_eq!((command.get("a"), command.get("b")), (Some("x\n\u{fffd}"), Some("😀\u{fffd}!")));
}

#[test]
fn headers_are_bounded() {
    let nested =
        |depth| json_frame(format!(r#"{{"x":{}{}}}"#, "[".repeat(depth), "]".repeat(depth)));
    assert!(decode(&nested(MAX_NESTING - 1)).is_ok());
    assert_eq!(decode(&nested(MAX_NESTING)).err(), Some(DecodeError::TooDeep));
    assert_eq!(decode(&nested(1 << 20)).err(), Some(DecodeError::TooDeep));
    for codec in [Codec::Json, Codec::Binary] {
        let full =
            (0..MAX_FIELDS).fold(Command::new(Head::request(codec, 1, 1)), |c, n| c.with("f", n));
        assert_eq!(decode(&full.to_bytes()).unwrap().required("f"), Ok(MAX_FIELDS - 1));
        assert_eq!(decode(&full.with("g", 0).to_bytes()).err(), Some(DecodeError::TooManyFields));
    }
    let long = Command::request(1).with_remark("订".repeat(MAX_REMARK_BYTES));
    assert_eq!(decode(&long.to_bytes()).unwrap().remark, Some("订".repeat(MAX_REMARK_BYTES / 3)));
}

#[test]
fn malformed_json_is_refused() {
    for header in [
        "",
        "[]",
        "{",
        r#"{"code":1,}"#,
        r#"{"code":1}x"#,
        r#"{"code":2147483648}"#,
        r#"{"code":1.5}"#,
        r#"{"remark":"\x"}"#,
        r#"{"remark":"\u12"}"#,
        r#"{"remark":"\"#,
        r#"{"extFields":[]}"#,
    ] {
        assert!(
            matches!(decode(&json_frame(header)), Err(DecodeError::JsonHeader { .. })),
            "{header}"
        );
    }
}

#[test]
fn a_code_too_large_for_the_binary_codec_goes_as_json() {
    let head = decode(&Command::new(Head::request(Codec::Binary, 200_050, 1).oneway()).to_bytes())
        .unwrap()
        .head;
    assert_eq!((head.codec, head.code, head.is_oneway()), (Codec::Json, 200_050, true));
}

#[test]
fn a_field_error_names_the_field() {
    let command = Command::request(1).with("queueId", "-1");
    let error = |name| command.required::<u32>(name).unwrap_err().to_string();
    assert_eq!(error("topic"), "the header lacks the field topic");
    assert_eq!(
        error("queueId"),
        r#"the header field queueId must be a 32-bit integer that is not negative, not "-1""#
    );
}
