//! Damaged parts of a store: asking about them, and giving up their messages.

use ringmq_cluster::damage::DamageReport;
use ringmq_remoting::code::request::GIVE_UP_DAMAGE;
use ringmq_remoting::{Command, body};

use crate::nodes::is_unsupported;
use crate::plan::Phase;
use crate::replicas::{Group, Replica, State};
use crate::{Admin, Plan, Result};

impl Admin {
    /// Fills in each replica's damage. Returns a warning for each that should tell and does not.
    pub(crate) async fn add_damage(&self, groups: &mut [Group]) -> Vec<String> {
        let should_tell = |it: &&mut Replica| {
            !matches!(it.state, State::Unreachable | State::Foreign) && !it.has_hung_disk
        };
        let replicas =
            Vec::from_iter(groups.iter_mut().flat_map(|it| &mut it.replicas).filter(should_tell));
        let addresses = Vec::from_iter(replicas.iter().map(|it| &*it.address));
        let answers = self.ask_at(&addresses, |broker| async move { broker.damage().await }).await;
        let mut warnings = Vec::new();
        for (replica, answer) in replicas.into_iter().zip(answers) {
            match answer {
                Ok(damage) => replica.damage = damage,
                Err(error) if is_unsupported(&error) => {}
                Err(error) => warnings
                    .push(format!("{} does not say if it has damage: {error}", replica.address)),
            }
        }
        warnings
    }

    /// Plans to give up the damage that readers have met on a master. A slave is copied afresh.
    pub async fn plan_give_up_damage(&self, broker: &str) -> Result<Plan> {
        let replicas = self.replicas_of(broker).await?;
        let master = replicas[0].master()?;
        let damage = self.cluster.broker_at(master).await?.damage().await?;
        let mut plan = Plan::that_asks();
        if damage.is_empty() {
            return Ok(plan);
        }
        plan.steps.extend(damage.iter().map(|it| format!("Have consumers pass over {it}.")));
        plan.count("skipped", damage.iter().map(DamageReport::message_count).sum());
        plan.caution("Timers and open transactions in those bytes may be lost too.".into());
        if let Some(slave) = replicas.get(1) {
            plan.caution(format!(
                "{slave} may have these messages intact. Making it the master loses none."
            ));
        }
        let ranges = Vec::from_iter(damage.iter().map(|it| it.range));
        let request = Command::request(GIVE_UP_DAMAGE).with_body(body::encode(&ranges));
        plan.call(Phase::Offsets, master, request);
        Ok(plan)
    }
}
