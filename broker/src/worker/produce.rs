//! A send, from its frame to its log. The log's thread answers it once it is stored.

use std::net::SocketAddr;

use ringmq_protocol::body::perm;
use ringmq_protocol::send::SendRequest;
use ringmq_protocol::{Excerpt, Frame, name};

use super::budget::{Charge, PoolId};
use super::dispatch::Setback;
use super::{ConnectionId, Worker};
use crate::control::Need;
use crate::mail::{Item, Waiter};
use crate::rejection::Rejection;

impl Worker {
    pub(super) fn produce(
        &mut self,
        id: ConnectionId,
        producer: SocketAddr,
        frame: &Frame<'_>,
    ) -> Result<(), Setback> {
        let shared = &*self.shared;
        let send = SendRequest::parse(frame)?;
        if name::refuses_sends(send.topic) {
            let remark = format!("only the broker writes to the topic {}", Excerpt::of(send.topic));
            return Err(Rejection::forbidden(remark).into());
        }
        let plan = send.plan(&shared.send_context, producer)?;
        if let Some(feature) = plan.needs {
            // Storing it would deliver it early. Clients try another broker on this code.
            let remark =
                format!("this broker does not support {feature}; the message was not stored");
            return Err(Rejection::forbidden(remark).into());
        }
        let Some(topic) = self.catalog.load().topic(send.topic) else {
            return Err(Setback::Needs(Need::Topic {
                name: send.topic.into(),
                template: send.default_topic.into(),
                queues: send.default_queue_count,
            }));
        };
        if topic.config.order && shared.config.broker_permission & perm::WRITE == 0 {
            return Err(
                Rejection::forbidden("brokerPermission forbids sending to this broker").into()
            );
        }
        let queue_id = if send.queue_id < 0 {
            self.next_queue = self.next_queue.wrapping_add(1);
            (self.next_queue % (topic.config.write_queue_nums as usize).max(1)) as i32
        } else {
            send.queue_id
        };
        let place = topic.place(queue_id, topic.queue_count())?;

        let caller = self.post.accept(id, frame.head, Charge::new(PoolId::Appends, plan.bytes));
        let encode = |out: &mut _| send.encode(&plan, &shared.send_context, queue_id as u32, out);
        let owner = shared.owner(place.log);
        if owner == self.index {
            self.logs.get(place.log).append(
                place.queue,
                plan.bytes,
                Waiter::Client(caller),
                encode,
            );
        } else {
            let parcel = self.post.parcel_for(owner);
            encode(&mut parcel.bytes);
            parcel.items.push(Item::Append { caller, place, bytes: plan.bytes });
        }
        Ok(())
    }
}
