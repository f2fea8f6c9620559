//! Copying the partitions that have one leader at the source, and one at the target.

use std::rc::Rc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::OffsetOutOfRange;
use ringmq_records::compression::Inflater;

use super::client::{Fault, Page, Result};
use super::shipment::{Cursor, Shipment};
use super::{Mirror, Partition, Route, committed, resume};

const PARTITIONS_PER_ROUND: usize = 5000;
const PAGE_BYTES: i32 = 1 << 20;
const WAIT_MILLIS: i32 = 200;
/// Once a produce has so many bytes or batches, further partitions wait for the next round.
const PRODUCE_BYTES: usize = 16 << 20;
const PRODUCE_BATCHES: usize = 50_000;
/// How long a round may look for where partitions stand, before it copies the others.
const RESUME_TIME: Duration = Duration::from_secs(1);

/// Ends when the route has no partitions.
pub async fn run(mirror: Rc<Mirror>, route: Route) {
    let mut turn = 0;
    loop {
        let Some(all) = mirror.lanes.borrow().get(&route).cloned() else { return };
        let permit = mirror.rounds.acquire().await;
        turn %= all.len().max(1);
        let now = Instant::now();
        let in_turn = all[turn..].iter().chain(&all[..turn]);
        let free = in_turn.filter(|it| !it.is_busy.get() && it.retry_at.get() <= now);
        let due = Vec::from_iter(free.take(PARTITIONS_PER_ROUND).map(Rc::as_ref));
        // A fetch favours the partitions that it lists first.
        turn += if due.len() == PARTITIONS_PER_ROUND { PARTITIONS_PER_ROUND - 1 } else { 1 };
        due.iter().for_each(|it| it.is_busy.set(true));
        let has_copied = round(&mirror, &route, &due).await;
        due.iter().for_each(|it| it.is_busy.set(false));
        drop(permit);
        if !has_copied {
            tokio::time::sleep_until((now + Duration::from_millis(50)).into()).await;
        }
    }
}

/// Returns whether any partition has got further.
async fn round(mirror: &Mirror, route: &Route, due: &[&Partition]) -> bool {
    let started = Instant::now();
    for partition in due.iter().filter(|it| it.cursor.get().is_none()) {
        match resume::cursor(mirror, route, partition).await {
            Ok(cursor) => partition.stand_at(cursor),
            Err(fault) => mirror.fail(partition, &fault),
        }
        if started.elapsed() > RESUME_TIME {
            break;
        }
    }
    let ready = Vec::from_iter(due.iter().filter_map(|&it| Some((it, it.cursor.get()?))));
    if ready.is_empty() {
        return false;
    }
    let shipments = read(mirror, route, &ready).await;
    write(mirror, route, &shipments).await;
    !shipments.is_empty()
}

async fn read<'a>(
    mirror: &Mirror,
    route: &Route,
    ready: &[(&'a Partition, Cursor)],
) -> Vec<(&'a Partition, Shipment)> {
    let wanted = Vec::from_iter(ready.iter().map(|(it, cursor)| (&it.key, cursor.next)));
    let mut pages = mirror.from.fetch(&route.from, &wanted, PAGE_BYTES, WAIT_MILLIS).await;
    let (mut shipments, mut inflater) = (Vec::new(), Inflater::default());
    let (mut bytes, mut batches) = (0, 0);
    for &(partition, cursor) in ready {
        let page = match &mut pages {
            Ok(pages) => pages.remove(&partition.key).unwrap_or_else(|| Ok(Page::default())),
            Err(fault) => Err(fault.clone()),
        };
        match page.and_then(|page| pack(mirror, partition, cursor, &page, &mut inflater)) {
            Ok(shipment) if shipment.cursor == cursor => partition.recover(),
            Ok(shipment) => {
                bytes += shipment.batches.iter().map(|it| it.len()).sum::<usize>();
                batches += shipment.batches.len();
                shipments.push((partition, shipment));
            }
            Err(fault) if fault.is(&[OffsetOutOfRange]) => partition.cursor.set(None),
            Err(fault) => mirror.fail(partition, &fault),
        }
        if bytes > PRODUCE_BYTES || batches > PRODUCE_BATCHES {
            break;
        }
    }
    shipments.sort_by_key(|(partition, _)| &partition.key);
    shipments
}

fn pack(
    mirror: &Mirror,
    partition: &Partition,
    cursor: Cursor,
    page: &Page,
    inflater: &mut Inflater,
) -> Result<Shipment> {
    let entries = committed::entries(page, cursor.next)?;
    if let Some(entry) = entries.first().filter(|it| it.max_timestamp > 0) {
        partition.time.set(Some(entry.max_timestamp));
    }
    Ok(if mirror.to.takes_copies() {
        Shipment::exact(&entries, cursor, inflater)?
    } else {
        let limit = partition.topic.batch_bytes.get();
        Shipment::stamped(&entries, cursor, &mirror.settings.name, limit, inflater)?
    })
}

async fn write(mirror: &Mirror, route: &Route, shipments: &[(&Partition, Shipment)]) {
    let batches = Vec::from_iter(shipments.iter().flat_map(|(partition, shipment)| {
        shipment.batches.iter().map(|batch| (&partition.key, batch.clone()))
    }));
    let mut answers = match batches.is_empty() {
        true => Ok(Default::default()),
        false => mirror.to.produce(&route.to, batches).await,
    };
    for (partition, shipment) in shipments {
        let answer = match &mut answers {
            _ if shipment.batches.is_empty() => Ok(()),
            Ok(answers) => check(mirror, shipment, answers.remove(&partition.key)),
            Err(fault) => Err(fault.clone()),
        };
        match answer {
            Ok(()) => {
                mirror.metrics.copied(&partition.key.0, shipment.records);
                partition.stand_at(shipment.cursor);
                partition.recover();
            }
            Err(fault) => mirror.fail(partition, &fault),
        }
    }
}

fn check(mirror: &Mirror, shipment: &Shipment, answer: Option<Result<i64>>) -> Result<()> {
    let unanswered = || Fault::Unreachable("the target has left it out of an answer".into());
    let (first, expected) =
        (answer.ok_or_else(unanswered)??, shipment.cursor.end - shipment.records);
    if mirror.to.takes_copies() || first == expected as i64 {
        return Ok(());
    }
    Err(Fault::Refused(format!(
        "the target has stored at offset {first} what belongs at {expected}, so records may be \
         doubled or mixed with others; stop any other producer or mirror that writes there"
    )))
}
