//! A name server and broker in memory, which mistreats one message on request.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ringmq_records::record::NewRecord;
use ringmq_records::{OffsetId, properties};
use ringmq_remoting::code::{request, response};
use ringmq_remoting::pop::PopRequest;
use ringmq_remoting::pull::PullRequest;
use ringmq_remoting::send::{SendRequest, batch};
use ringmq_remoting::{Command, Decoder, frame};

/// The send that is mistreated.
const VICTIM: u64 = 20;
const GET_BROKER_HA_STATUS: i32 = 907;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// Acknowledges the message, and skips it when it is pulled.
    Lose,
    /// Acknowledges it and all that follow, and serves none of them.
    Withhold,
    Repeat,
    Reorder,
    Alter,
    Refuse,
    RefuseButStore,
    RefuseAll,
    NeverAnswer,
    Disconnect,
    IgnoreCommit,
    RefuseAck,
}

#[derive(Default)]
pub struct State {
    /// Records by topic and queue id; a lost one is empty.
    queues: HashMap<(String, i32), Vec<Vec<u8>>>,
    visible: HashMap<(String, i32), usize>,
    /// The group's next offset in each queue.
    popped: HashMap<(String, i32), usize>,
    /// Each acknowledged message's queue id and offset.
    pub acks: Vec<(i32, usize)>,
    /// Half messages with their queue and unique key, by the offset in their id.
    halves: Vec<((String, i32), Vec<u8>, String)>,
    sends: u64,
    pub unique_keys: Vec<Vec<u8>>,
    pub first_send: Vec<u8>,
    /// The master in a topic's route, if not this one.
    pub routed_master: Option<SocketAddr>,
}

pub struct Fake {
    pub address: SocketAddr,
    pub state: Mutex<State>,
    fault: Fault,
}

fn queue_of(asked: &Command) -> (String, i32) {
    (asked.required("topic").unwrap(), asked.required("queueId").unwrap())
}

impl Fake {
    pub fn start(fault: Fault) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let fake = Arc::new(Self { address, state: Mutex::default(), fault });
        let shared = fake.clone();
        thread::spawn(move || {
            for stream in listener.incoming() {
                let fake = shared.clone();
                thread::spawn(move || fake.serve(stream?));
            }
        });
        fake
    }

    fn serve(&self, mut stream: TcpStream) -> std::io::Result<()> {
        stream.set_nodelay(true)?;
        let mut decoder = Decoder::new();
        loop {
            let mut bytes = vec![0; 4];
            stream.read_exact(&mut bytes)?;
            bytes.resize(frame::frame_len(&bytes).unwrap().unwrap(), 0);
            stream.read_exact(&mut bytes[4..])?;
            let asked = Command::from(&decoder.decode(&bytes).unwrap());
            let answer = match asked.head.code {
                request::GET_BROKER_CLUSTER_INFO => self.cluster(&asked),
                request::GET_ROUTEINFO_BY_TOPIC => self.route(&asked),
                request::GET_REPLICA_REPORT => asked.response(response::REQUEST_CODE_NOT_SUPPORTED),
                GET_BROKER_HA_STATUS => asked.response(0).with_body(r#"{"inSyncSlaveNums":1}"#),
                request::GET_MAX_OFFSET => {
                    let queue = queue_of(&asked);
                    let end = self.state.lock().unwrap().queues.entry(queue).or_default().len();
                    asked.response(0).with("offset", end)
                }
                request::PULL_MESSAGE => self.pull(&asked),
                request::UPDATE_CONSUMER_OFFSET => {
                    let offset = asked.required("commitOffset").unwrap();
                    self.state.lock().unwrap().popped.insert(queue_of(&asked), offset);
                    asked.response(0)
                }
                request::POP_MESSAGE => self.pop(&asked),
                request::ACK_MESSAGE => self.ack(&asked),
                request::END_TRANSACTION => self.commit(&asked),
                request::SEND_MESSAGE_V2 | request::SEND_BATCH_MESSAGE => {
                    match self.send(&asked, &bytes) {
                        Some(answer) => answer,
                        None if self.fault == Fault::Disconnect => return Ok(()),
                        None => continue,
                    }
                }
                _ => asked.response(0),
            };
            if !asked.head.is_oneway() {
                stream.write_all(&answer.to_bytes())?;
            }
        }
    }

    fn cluster(&self, asked: &Command) -> Command {
        let body = r#"{"brokerAddrTable":{"b":{"brokerAddrs":{0:"HERE"},"brokerName":"b",
            "cluster":"c"}},"clusterAddrTable":{"c":["b"]}}"#;
        asked.response(0).with_body(body.replace("HERE", &self.address.to_string()))
    }

    fn route(&self, asked: &Command) -> Command {
        let body = r#"{"brokerDatas":[{"brokerAddrs":{0:"HERE"},"brokerName":"b"}],
            "filterServerTable":{},"queueDatas":[]}"#;
        let master = self.state.lock().unwrap().routed_master.unwrap_or(self.address);
        asked.response(0).with_body(body.replace("HERE", &master.to_string()))
    }

    fn send(&self, asked: &Command, bytes: &[u8]) -> Option<Command> {
        let send = SendRequest::parse(&asked.as_frame()).unwrap();
        let state = &mut *self.state.lock().unwrap();
        state.sends += 1;
        if state.sends == 1 {
            state.first_send = bytes.to_vec();
        }
        let fault = match self.fault {
            Fault::RefuseAll => Fault::Refuse,
            Fault::Withhold if state.sends > VICTIM => Fault::Withhold,
            fault if state.sends == VICTIM => fault,
            _ => Fault::None,
        };
        let refusal = asked.response(response::SYSTEM_BUSY).with_remark("busy\x1b[2J");
        match fault {
            Fault::Refuse => return Some(refusal),
            Fault::NeverAnswer | Fault::Disconnect => return None,
            _ => {}
        }

        let messages: Vec<_> = match send.batch {
            true => batch::entries(send.body)
                .map(|e| e.unwrap())
                .map(|e| (e.body, e.properties))
                .collect(),
            false => vec![(send.body, send.properties.as_bytes())],
        };
        let key = (send.topic.to_owned(), send.queue_id);
        let property = |name| properties::get(send.properties.as_bytes(), name);
        if property(properties::TRAN_MSG).is_some() {
            assert_eq!(property(properties::PGROUP), Some(send.producer_group.as_bytes()));
            let id =
                OffsetId { store_host: self.address, physical_offset: state.halves.len() as u64 };
            let unique_key = str::from_utf8(property(properties::UNIQ_KEY).unwrap()).unwrap();
            state.halves.push((key, self.record(&send, send.body), unique_key.into()));
            let answer = asked.response(0).with("msgId", id).with("transactionId", unique_key);
            return Some(answer.with("queueId", send.queue_id).with("queueOffset", 1_000_000));
        }
        let queue = state.queues.entry(key.clone()).or_default();
        let offset = queue.len();
        for (body, properties) in messages {
            let unique_key = properties::get(properties, properties::UNIQ_KEY).unwrap();
            state.unique_keys.push(unique_key.to_vec());
            let mut body = body.to_vec();
            *body.last_mut().unwrap() ^= u8::from(fault == Fault::Alter);
            queue.push(self.record(&send, &body));
        }
        match fault {
            Fault::Lose => queue[offset].clear(),
            Fault::Repeat => queue.push(queue[offset].clone()),
            Fault::Reorder => queue.swap(offset - 1, offset),
            _ => {}
        }
        // Nothing is served before the victim is in place.
        let hidden =
            fault == Fault::Withhold || self.fault == Fault::Reorder && state.sends < VICTIM;
        if !hidden {
            state.visible.insert(key, queue.len());
        }
        Some(match fault {
            Fault::RefuseButStore => refusal,
            _ => asked.response(0).with("queueOffset", offset),
        })
    }

    fn record(&self, send: &SendRequest<'_>, body: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        NewRecord {
            topic: send.topic,
            queue_id: send.queue_id as u32,
            flag: 0,
            sys_flag: 0,
            born_timestamp: send.born_timestamp,
            born_host: self.address,
            store_host: self.address,
            reconsume_times: 0,
            prepared_transaction_offset: 0,
            body,
        }
        .encode(b"", &mut bytes);
        bytes
    }

    fn commit(&self, asked: &Command) -> Command {
        let state = &mut *self.state.lock().unwrap();
        let half: usize = asked.required("commitLogOffset").unwrap();
        let (key, record, unique_key) = state.halves[half].clone();
        assert_eq!(asked.required::<String>("msgId").unwrap(), unique_key);
        assert_eq!(asked.required::<i32>("commitOrRollback").unwrap(), 8);
        if self.fault != Fault::IgnoreCommit || half as u64 != VICTIM {
            let queue = state.queues.entry(key.clone()).or_default();
            queue.push(record);
            state.visible.insert(key, queue.len());
        }
        asked.response(0)
    }

    fn pop(&self, asked: &Command) -> Command {
        const QUEUE_OFFSET: std::ops::Range<usize> = 20..28;
        let most = PopRequest::parse(&asked.as_frame()).unwrap().max_messages as usize;
        let (key, mut state) = (queue_of(asked), self.state.lock().unwrap());
        let start = state.popped[&key];
        let end = state.visible.get(&key).map_or(start, |&end| end.clamp(start, start + most));
        let mut body = Vec::new();
        for offset in start..end {
            let mut record = state.queues[&key][offset].clone();
            if let Some(field) = record.get_mut(QUEUE_OFFSET) {
                field.copy_from_slice(&(offset as u64).to_be_bytes());
            }
            body.extend(record);
        }
        state.popped.insert(key, end);
        drop(state);
        if body.is_empty() {
            thread::sleep(Duration::from_millis(1));
            return asked.response(response::POLLING_TIMEOUT);
        }
        let answer = asked.response(0).with("popTime", 77).with("invisibleTime", 88);
        answer.with("reviveQid", 3).with_body(body)
    }

    fn ack(&self, asked: &Command) -> Command {
        let (queue_id, offset) = (queue_of(asked).1, asked.required("offset").unwrap());
        let receipt: String = asked.required("extraInfo").unwrap();
        assert!(receipt.ends_with(&format!(" 77 88 3 0 b {queue_id} {offset}")), "{receipt}");
        self.state.lock().unwrap().acks.push((queue_id, offset));
        asked.response(if self.fault == Fault::RefuseAck { response::SYSTEM_BUSY } else { 0 })
    }

    fn pull(&self, asked: &Command) -> Command {
        let pull = PullRequest::parse(&asked.as_frame()).unwrap();
        let key = (pull.topic.to_owned(), pull.queue_id);
        let state = self.state.lock().unwrap();
        let visible = state.visible.get(&key).copied().unwrap_or(0);
        let start = pull.queue_offset as usize;
        let end = visible.clamp(start, start + pull.max_messages as usize);
        let body = state.queues[&key][start..end].concat();
        drop(state);
        if start == end {
            thread::sleep(Duration::from_millis(1));
        }
        asked
            .response(if body.is_empty() { response::PULL_RETRY_IMMEDIATELY } else { 0 })
            .with("nextBeginOffset", end)
            .with("minOffset", 0)
            .with("maxOffset", visible)
            .with("suggestWhichBrokerId", 0)
            .with_body(body)
    }
}
