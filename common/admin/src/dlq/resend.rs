//! Delivering dead letters again, to their group only.
//!
//! The broker marks each as resent once its copy is stored. So a run that is cut short loses none,
//! and the next one repeats at most one.

use std::collections::{BTreeSet, HashMap};

use ringmq_records::Excerpt;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::queues::{DlqOffsets, totals};
use crate::messages::id_of;
use crate::{Admin, Error, PlanDigest, Result};

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resend {
    /// The ids to resend, even if they have been resent before. Without any, all that are waiting.
    pub ids: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Resent {
    /// How many were resent, or in a dry run would be.
    pub resent: u64,
    pub summary: String,
    pub warnings: Vec<String>,
    /// The id of a dry run through the API. Repeat the request with it to resend just those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_id: Option<String>,
}

/// The dead letters that a resend is about.
pub struct ResendPlan {
    group: String,
    backlogs: Vec<DlqOffsets>,
    /// The dead letters that were asked for by id. If none, all that are waiting are resent.
    chosen: Vec<DeadLetterRef>,
    warnings: Vec<String>,
}

fn count(messages: u64) -> String {
    crate::humanize::count(messages, "dead letter")
}

/// Where a dead letter that was asked for by its id lies.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct DeadLetterRef {
    backlog: usize,
    queue_offset: u64,
    physical_offset: u64,
}

impl ResendPlan {
    fn wanted(&self) -> u64 {
        if self.chosen.is_empty() { totals(&self.backlogs).0 } else { self.chosen.len() as u64 }
    }

    /// The answer to a dry run.
    pub fn preview(&self) -> Resent {
        self.outcome("would resend", self.wanted())
    }

    fn outcome(&self, verb: &str, messages: u64) -> Resent {
        let (group, (_, resent)) = (&self.group, totals(&self.backlogs));
        let summary = match self.wanted() {
            0 if resent == 0 => format!("resent nothing: the group {group} has no dead letters"),
            0 => format!("resent nothing: the group {group} has {}, already resent", count(resent)),
            _ => format!("{verb} {} to {group}", count(messages)),
        };
        Resent { resent: messages, summary, warnings: self.warnings.clone(), plan_id: None }
    }

    pub fn digest(&self) -> PlanDigest {
        let message = |it: &DeadLetterRef| {
            let backlog = &self.backlogs[it.backlog];
            (&backlog.queue, it.physical_offset, backlog.is_waiting(it.queue_offset))
        };
        let mut digest =
            PlanDigest::of((&self.group, Vec::from_iter(self.chosen.iter().map(message))));
        digest.offsets.extend(self.backlogs.iter().map(|it| (it.queue.clone(), it.all().end)));
        digest
    }
}

impl Admin {
    /// Plans a resend. To confirm one that was `shown`, it leaves out the dead letters since then.
    pub async fn plan_resend(
        &self,
        group: &str,
        resend: &Resend,
        shown: Option<&PlanDigest>,
    ) -> Result<ResendPlan> {
        let mut warnings = Vec::new();
        let mut backlogs = self.backlogs(group, &mut warnings).await?;
        if let Some(shown) = shown {
            for backlog in &mut backlogs {
                backlog.end_at(shown.offsets.get(&backlog.queue).copied().unwrap_or(0));
            }
        }
        let chosen = find(self, &backlogs, group, &resend.ids).await?;
        let is_involved = |&(index, backlog): &(usize, &DlqOffsets)| match chosen.is_empty() {
            true => !backlog.waiting.is_empty(),
            false => chosen.iter().any(|found| found.backlog == index),
        };
        let mut involved = backlogs.iter().enumerate().filter(is_involved);
        if let Some((_, backlog)) = involved.find(|(_, backlog)| !backlog.can_resend) {
            return Err(Error::Conflict(format!(
                "{} cannot resend dead letters; that takes a ringmq broker as new as this tool",
                backlog.queue.broker_name
            )));
        }
        let again = chosen.iter().filter(|it| !backlogs[it.backlog].is_waiting(it.queue_offset));
        if let again @ 1.. = again.count() as u64 {
            warnings.push(format!("this repeats an earlier resend of {}", count(again)));
        }
        Ok(ResendPlan { group: group.into(), backlogs, chosen, warnings })
    }

    pub async fn resend(&self, plan: ResendPlan) -> Result<Resent> {
        let mut sent = 0;
        self.resend_each(&plan, &mut sent).await.map_err(|why| {
            Error::Stopped(format!("stopped after {sent} of {}: {why}", count(plan.wanted())))
        })?;
        Ok(plan.outcome("resent", sent))
    }

    /// Counts into `sent`, which then tells how far a failed run has got.
    async fn resend_each(&self, plan: &ResendPlan, sent: &mut u64) -> Result<()> {
        for &DeadLetterRef { backlog, queue_offset, physical_offset } in &plan.chosen {
            let backlog = &plan.backlogs[backlog];
            // One that was waiting is left out if someone else has resent it since.
            let was_waiting = backlog.is_waiting(queue_offset);
            *sent += self.resend_one(plan, backlog, physical_offset, was_waiting).await?;
        }
        if !plan.chosen.is_empty() {
            return Ok(());
        }
        // Only up to the end as it stood, or a message that fails again would go round for ever.
        for backlog in &plan.backlogs {
            for mut unread in backlog.waiting.clone() {
                while !unread.is_empty() {
                    for message in self.read_dlq(&backlog.queue, &mut unread).await? {
                        let offset = message.offset_id.physical_offset;
                        *sent += self.resend_one(plan, backlog, offset, true).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns 1, or 0 if it is to be sent `only_if_waiting` and was resent before.
    async fn resend_one(
        &self,
        plan: &ResendPlan,
        backlog: &DlqOffsets,
        physical_offset: u64,
        only_if_waiting: bool,
    ) -> Result<u64> {
        let broker = self.cluster.broker_of(&backlog.queue).await?;
        Ok(broker.resend_dead_letter(&plan.group, physical_offset, only_if_waiting).await?.into())
    }
}

/// Fails unless every id is found. Of a message that is there twice, the later one is taken.
async fn find(
    admin: &Admin,
    backlogs: &[DlqOffsets],
    group: &str,
    ids: &[String],
) -> Result<Vec<DeadLetterRef>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut by_id: HashMap<String, Option<(i64, DeadLetterRef)>> =
        ids.iter().map(|id| (id.to_ascii_uppercase(), None)).collect();
    for (index, backlog) in backlogs.iter().enumerate() {
        let mut unread = backlog.all();
        while !unread.is_empty() {
            for message in admin.read_dlq(&backlog.queue, &mut unread).await? {
                let (queue_offset, physical_offset) =
                    (message.queue_offset, message.offset_id.physical_offset);
                let found = DeadLetterRef { backlog: index, queue_offset, physical_offset };
                for id in [id_of(&message).to_ascii_uppercase(), message.offset_id.to_string()] {
                    if let Some(latest) = by_id.get_mut(&id) {
                        *latest = (*latest).max(Some((message.store_timestamp, found)));
                    }
                }
            }
        }
    }
    if let Some(id) = ids.iter().find(|id| by_id[&id.to_ascii_uppercase()].is_none()) {
        let id = Excerpt::of(id);
        return Err(Error::NotFound(format!(
            "the group {group} has no dead letter with the id {id}, so nothing was resent; \
             `ringmq dlq list {group}` shows the ids"
        )));
    }
    let chosen = BTreeSet::from_iter(by_id.into_values().flatten().map(|(_, found)| found));
    Ok(Vec::from_iter(chosen))
}
