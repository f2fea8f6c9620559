//! Delivering dead letters again, to their group only.
//!
//! Progress is recorded after each letter's copy is stored. So a run that is cut short loses none,
//! and the next one repeats at most one.

use std::collections::HashMap;

use ringmq_protocol::Excerpt;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::queues::{Backlog, DeadLetters, id_of, totals};
use crate::sites::is_foreign;
use crate::{Admin, Error, Result};

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resend {
    /// Just these, even if they have been resent before. Without any, all that are waiting.
    pub ids: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Resent {
    /// Or in a dry run, that would be.
    pub resent: u64,
    pub summary: String,
    pub warnings: Vec<String>,
}

fn count(letters: u64) -> String {
    crate::words::count(letters, "dead letter")
}

/// Where a letter that was asked for by its id lies.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Found {
    backlog: usize,
    queue_offset: u64,
    physical_offset: u64,
}

struct Run<'a> {
    letters: &'a DeadLetters,
    group: &'a str,
    sent: u64,
    warnings: Vec<String>,
}

impl Admin {
    pub async fn resend(&self, group: &str, resend: &Resend, is_dry_run: bool) -> Result<Resent> {
        let letters = &self.dead_letters();
        let mut run = Run { letters, group, sent: 0, warnings: Vec::new() };
        let mut backlogs = self.backlogs(group, &mut run.warnings).await?;
        let (waiting, resent) = totals(&backlogs);
        let chosen = find(letters, &backlogs, group, &resend.ids).await?;
        let wanted = if chosen.is_empty() { waiting } else { chosen.len() as u64 };
        let summary = match wanted {
            0 if resent == 0 => format!("resent nothing: the group {group} has no dead letters"),
            0 => format!("resent nothing: the group {group} has {}, already resent", count(resent)),
            _ if is_dry_run => format!("would resend {} to {group}", count(wanted)),
            _ => {
                let outcome = match chosen.is_empty() {
                    true => run.resend_waiting(&backlogs).await,
                    false => run.resend_chosen(&mut backlogs, &chosen).await,
                };
                outcome.map_err(|error| run.stopped(wanted, error))?;
                format!("resent {} to {group}", count(run.sent))
            }
        };
        Ok(Resent {
            resent: if is_dry_run { wanted } else { run.sent },
            summary,
            warnings: run.warnings,
        })
    }
}

/// Fails unless every id is found. Of a message that has died twice, the later letter is taken.
async fn find(
    letters: &DeadLetters,
    backlogs: &[Backlog],
    group: &str,
    ids: &[String],
) -> Result<Vec<Found>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut places: HashMap<String, Option<(i64, Found)>> =
        ids.iter().map(|id| (id.to_ascii_uppercase(), None)).collect();
    for (index, backlog) in backlogs.iter().enumerate() {
        let mut unread = backlog.resent.start..backlog.waiting.end;
        while !unread.is_empty() {
            for letter in letters.read(&backlog.queue, &mut unread).await? {
                let (queue_offset, physical_offset) =
                    (letter.queue_offset, letter.offset_id.physical_offset);
                let found = Found { backlog: index, queue_offset, physical_offset };
                for id in [id_of(&letter).to_ascii_uppercase(), letter.offset_id.to_string()] {
                    if let Some(place) = places.get_mut(&id) {
                        *place = (*place).max(Some((letter.store_timestamp, found)));
                    }
                }
            }
        }
    }
    if let Some(id) = ids.iter().find(|id| places[&id.to_ascii_uppercase()].is_none()) {
        let id = Excerpt::of(id);
        return Err(Error::NotFound(format!(
            "the group {group} has no dead letter with the id {id}, so nothing was resent; \
             `ringmq dlq list {group}` shows the ids"
        )));
    }
    let mut chosen: Vec<Found> = places.into_values().flatten().map(|(_, found)| found).collect();
    chosen.sort();
    chosen.dedup();
    Ok(chosen)
}

impl Run<'_> {
    async fn resend_waiting(&mut self, backlogs: &[Backlog]) -> Result<()> {
        for Backlog { queue, waiting, .. } in backlogs {
            // Only up to the end as it stood, or a letter that dies again would go round for ever.
            let mut unread = waiting.clone();
            while !unread.is_empty() {
                for letter in self.letters.read(queue, &mut unread).await? {
                    self.letters
                        .resend(self.group, queue, letter.offset_id.physical_offset)
                        .await?;
                    self.sent += 1;
                    self.letters.advance(queue, letter.queue_offset + 1).await?;
                }
            }
        }
        Ok(())
    }

    async fn resend_chosen(&mut self, backlogs: &mut [Backlog], chosen: &[Found]) -> Result<()> {
        let mut out_of_turn = 0;
        for found in chosen {
            let Backlog { queue, waiting, .. } = &mut backlogs[found.backlog];
            self.letters.resend(self.group, queue, found.physical_offset).await?;
            self.sent += 1;
            // Progress is one offset, which must not pass a letter that is still waiting.
            if found.queue_offset == waiting.start {
                waiting.start += 1;
                self.letters.advance(queue, waiting.start).await?;
            }
            out_of_turn += u64::from(waiting.contains(&found.queue_offset));
        }
        if out_of_turn > 0 {
            self.warnings.push(format!(
                "{} went ahead of older ones, and will still be listed as waiting and be part of \
                 a resend without ids",
                count(out_of_turn)
            ));
        }
        Ok(())
    }

    fn stopped(&self, wanted: u64, error: Error) -> Error {
        let is_foreign = matches!(&error, Error::Client(error) if is_foreign(error));
        let hint = if is_foreign { "; only a ringmq broker can resend dead letters" } else { "" };
        Error::Stopped(format!("stopped after {} of {}: {error}{hint}", self.sent, count(wanted)))
    }
}
