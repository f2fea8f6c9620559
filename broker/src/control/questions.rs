//! Answering the HTTP server, for its metrics, health checks and alerts.

use ringmq_http::{Health, Question, Scan};
use ringmq_records::name;
use ringmq_store::AppendError;

use super::Control;
use crate::rejection::{Cause, Rejection};

impl Control {
    pub(super) async fn answer(&self, question: Question) {
        match question {
            Question::Health(asker) => drop(asker.send(self.health().await)),
            Question::Scan(asker) => {
                let _turn = self.scans.acquire().await;
                if !asker.is_closed()
                    && let Ok(scan) = self.scan().await
                {
                    drop(asker.send(scan));
                }
            }
        }
    }

    /// It waits for a turn of every data thread.
    async fn health(&self) -> Health {
        for thread in 0..self.shared.threads.len() {
            let _ = self.shared.on_thread(thread, |_| ()).await;
        }
        match self.refusal().await {
            None => Health::Fit,
            Some(AppendError::Failed(why)) => Health::Failed(why.to_string()),
            Some(why) => Health::Refusing(why.to_string()),
        }
    }

    /// Why sends are refused, to any log.
    pub(super) async fn refusal(&self) -> Option<AppendError> {
        let mut refusal = self.janitor.refusal();
        for log in self.janitor.message_logs() {
            let trouble = self.shared.with_log(log, |log, _| log.write_error().cloned());
            refusal = refusal.or(trouble.await.ok().flatten());
        }
        refusal
    }

    async fn scan(&self) -> Result<Scan, Rejection> {
        let (catalog, shared) = (self.catalog(), &self.shared);
        let of_users = catalog.groups().filter(|it| !name::is_system_group(&it.config.group_name));
        let groups = self.group_figures(&catalog, &Vec::from_iter(of_users), None).await?;
        let (vitals, counters) = (self.vitals(0).await?, self.counts().await);
        let meters = self.meters.borrow();
        let received = meters.received.by_group.values().flatten().filter(|it| it.1.is_labelled);
        let names = foldhash::HashMap::from_iter(
            catalog.groups().map(|it| (Some(it.id), &it.config.group_name)),
        );
        let mut delivered = Vec::new();
        for (group, topics) in
            meters.delivered.by_group.iter().filter_map(|(id, it)| Some((names.get(id)?, it)))
        {
            let labelled = topics.iter().filter(|(_, meter)| meter.is_labelled);
            delivered
                .extend(labelled.map(|(topic, it)| (group.to_string(), topic.clone(), it.totals)));
        }
        let refused =
            |&(cause, label): &(Cause, _)| (label, shared.count(|it| &it.refusals[cause as usize]));
        Ok(Scan {
            vitals,
            groups,
            counters,
            received: received.map(|(topic, meter)| (topic.clone(), meter.totals)).collect(),
            delivered,
            unlabelled: [meters.received.unlabelled, meters.delivered.unlabelled],
            usage: self.usage(),
            dead_letters: meters.dead_letters,
            refusals: Cause::ALL.iter().map(refused).collect(),
            send_micros: shared.histogram(|all| &all.send_micros),
            sync_micros: shared.histogram(|all| &all.sync_micros),
            commit_bytes: shared.histogram(|all| &all.commit_bytes),
        })
    }
}
