//! The client against peers whose every answer the test decides.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringmq_client::*;
use ringmq_remoting::body::{self, BrokerData, MessageQueue, QueueData, TopicRouteData};
use ringmq_remoting::pull::PullResponse;
use ringmq_remoting::send::{SendContext, SendEcho, SendRequest};
use ringmq_remoting::{Command, Decoder};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

const TIMEOUT: Duration = Duration::from_secs(30);

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// An address that refuses connections for as long as the socket is kept.
fn dead_address() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

async fn receive(stream: &mut TcpStream) -> Option<Command> {
    let len = stream.read_u32().await.ok()?;
    let mut frame = len.to_be_bytes().to_vec();
    stream.take(len.into()).read_to_end(&mut frame).await.ok()?;
    Some(Command::from(&Decoder::new().decode(&frame).unwrap()))
}

async fn peer(answer: impl Fn(&Command) -> Vec<u8> + Clone + Send + 'static) -> String {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let answer = answer.clone();
            tokio::spawn(async move {
                while let Some(request) = receive(&mut stream).await {
                    let bytes = answer(&request);
                    stream.write_all(&bytes).await.unwrap();
                }
            });
        }
    });
    address
}

/// Knows one topic, with eight queues on each broker. Brokers are named by their addresses.
async fn name_server(topic: &'static str, brokers: &[&String]) -> String {
    let mut route = TopicRouteData::default();
    for &name in brokers {
        let broker_addrs = [(0, name.clone())].into();
        route.broker_datas.push(BrokerData {
            broker_addrs,
            broker_name: name.clone(),
            cluster: "c".into(),
        });
        route.queue_datas.push(QueueData {
            broker_name: name.clone(),
            perm: 7,
            read_queue_nums: 8,
            topic_sys_flag: 0,
            write_queue_nums: 8,
        });
    }
    peer(move |request| match request.get("topic") == Some(topic) {
        true => request.response(0).with_body(body::encode_with_bare_keys(&route)).to_bytes(),
        false => request.response(17).to_bytes(),
    })
    .await
}

/// Keeps what it is sent, and gives all of it to any pull.
async fn broker() -> (String, Arc<Mutex<Vec<u8>>>) {
    let log = Arc::new(Mutex::new(Vec::new()));
    let host = "127.0.0.1:1".parse().unwrap();
    let (ctx, shared) = (SendContext::new("c", "r", true, host, 1 << 20), log.clone());
    let address = peer(move |request| {
        let (mut log, mut out, head) =
            (shared.lock().unwrap(), Vec::new(), request.head.response(0));
        if let Ok(send) = SendRequest::parse(&request.as_frame()) {
            let start = log.len();
            send.encode(&send.plan(&ctx, host).unwrap(), &ctx, send.queue_id as u32, &mut log);
            let mut echo = SendEcho::default();
            echo.fill(&log[start..]);
            echo.write((&mut out, head), &ctx, (0, echo.physical_offsets(0)), None);
        } else {
            PullResponse::default().write(&mut out, head, None, log.len());
            out.extend(&*log);
        }
        out
    });
    (address.await, log)
}

#[tokio::test]
async fn answers_find_their_requests_in_any_order() {
    let (listener, address) = listen().await;
    let connection = Dialer::default().connect(&address).await.unwrap();
    let mut notices = connection.notices();
    let (mut stream, _) = listener.accept().await.unwrap();
    let abandoned = connection.request(&Command::request(1), Duration::from_millis(1)).await;
    assert!(matches!(abandoned, Err(Error::Timeout { .. })));

    let answer_backwards = async move {
        let mut bytes = Command::request(40).to_bytes();
        for _ in 0..3 {
            let request = receive(&mut stream).await.unwrap();
            bytes.splice(..0, request.response(0).with("to", request.head.code).to_bytes());
        }
        stream.write_all(&bytes).await.unwrap();
    };
    let ask = async |code| {
        connection
            .call(&Command::request(code), TIMEOUT)
            .await?
            .required::<i32>("to")
            .map_err(Error::from)
    };
    let (second, third, ()) = tokio::join!(ask(2), ask(3), answer_backwards);
    assert_eq!((second.unwrap(), third.unwrap()), (2, 3));
    assert_eq!(notices.recv().await.unwrap().head.code, 40);
    assert!(matches!(ask(4).await, Err(Error::Closed { .. })));
}

#[tokio::test]
async fn a_route_comes_from_whichever_name_server_has_it() {
    let (_socket, dead) = dead_address();
    let (ignorant, informed) = (name_server("Other", &[]).await, name_server("T", &[&dead]).await);
    let all = NameServers::new([&dead, &ignorant, &informed]);
    assert!(all.route("T").await.unwrap().is_some());
    assert!(all.route("Missing").await.unwrap().is_none());
    let error = NameServers::new([&dead]).route("T").await.unwrap_err();
    assert!(matches!(&error, Error::NoNameServer(cause) if cause.contains(&dead)), "{error}");
}

#[tokio::test]
async fn a_send_to_a_new_topic_gets_past_dead_and_busy_brokers() {
    let (_socket, dead) = dead_address();
    let busy = peer(|request| request.response(14).to_bytes()).await;
    let (good, _) = broker().await;
    let name_server = name_server("TBW102", &[&dead, &busy, &good]).await;
    let producer = Producer::new(Cluster::new(NameServers::new([name_server])), "g");
    assert_eq!(producer.queues("New").await.unwrap().len(), 3 * 4);
    for _ in 0..24 {
        assert_eq!(producer.send("New", &Message::new("x")).await.unwrap().queue.broker_name, good);
    }
    let chosen = MessageQueue { broker_name: busy, queue_id: 0, topic: "New".into() };
    assert_eq!(producer.send_to(&chosen, &[Message::new("x")]).await.unwrap_err().code(), Some(14));
    let smuggled = Message::new("x").with_tag("a\u{2}DELAY\u{1}3");
    assert!(matches!(producer.send("New", &smuggled).await, Err(Error::Unsendable(_))));
}

#[tokio::test]
async fn a_consumer_checks_tags_and_checksums_itself() {
    let (address, log) = broker().await;
    let cluster = Cluster::new(NameServers::new([name_server("T", &[&address]).await]));
    // These two tags have the same hash.
    let sent =
        [Message::new("wanted").with_tag("Aa").with_key("k"), Message::new("other").with_tag("BB")];
    let receipt = Producer::new(cluster.clone(), "g").send_batch("T", &sent).await.unwrap();
    assert_eq!(receipt.offset_ids.len(), 2);

    let consumer = PullConsumer::new(cluster, "g").with_tags("Aa");
    let pulled = consumer.pull(&receipt.queue, 0).await.unwrap().messages;
    let [only] = &pulled[..] else { panic!("{pulled:?}") };
    assert_eq!(
        (&*only.body().unwrap(), only.id(), only.keys().next()),
        (&b"wanted"[..], sent[0].id(), Some("k"))
    );
    log.lock().unwrap()[90] ^= 1;
    assert!(matches!(consumer.pull(&receipt.queue, 0).await, Err(Error::BadAnswer(_))));
}

async fn discover_from(response: &str) -> Result<Vec<String>> {
    let (listener, address) = listen().await;
    let serve = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        let mut request = Vec::new();
        while !request.ends_with(b"\r\n\r\n") {
            request.push(stream.read_u8().await.unwrap());
        }
        assert!(request.starts_with(b"GET /rocketmq/nsaddr HTTP/1.0\r\n"));
        // The client hangs up on an answer that is too long.
        stream.write_all(response.as_bytes()).await.ok();
    };
    let url = format!("http://{address}/rocketmq/nsaddr");
    tokio::join!(discover(&url), serve).0
}

#[tokio::test]
async fn an_address_server_must_answer_with_a_whole_list() {
    let listed = discover_from("HTTP/1.1 200 OK\r\n\r\na:9876; [::1]:9877\r\nignored").await;
    assert_eq!(listed.unwrap(), ["a:9876", "[::1]:9877"]);
    let endless = format!("HTTP/1.1 200 OK\r\n\r\n{}", "a:9876;".repeat(10_000));
    for (response, words) in [
        (&*endless, "over 65536 bytes"),
        ("HTTP/1.1 302 Found\r\nLocation: /moved\r\n\r\na:9876", "302"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\na:98", "cut short"),
        ("HTTP/1.1 200 OK\r\n\r\n<html>", "not a name server address"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", "not a name server address"),
    ] {
        let error = discover_from(response).await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
