//! DeleteTopics.

use kafka_protocol::ResponseError::{InvalidRequest, UnknownTopicId};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use ringmq_access::{Actions, Kind};
use ringmq_control::Control;

use super::{Deadline, code_and_text, distinct, refusal_of, topic_name, unknown_topic};
use crate::control::Asker;
use crate::refusal::Refusal;

pub(in crate::control) async fn topics(
    control: &Control,
    asker: &Asker,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let named =
        request.topic_names.into_iter().map(|it| DeleteTopicState::default().with_name(Some(it)));
    let (asked, mut results) = (named.chain(request.topics).collect(), Vec::new());
    let deadline = Deadline::after(request.timeout_ms);
    for (asked, is_single) in distinct(asked, |it| (it.name.clone(), it.topic_id)) {
        let mut result =
            DeletableTopicResult::default().with_name(asked.name).with_topic_id(asked.topic_id);
        let outcome = match is_single.and(deadline.check()) {
            Ok(()) => delete(control, asker, &mut result).await,
            refused => refused,
        };
        (result.error_code, result.error_message) = code_and_text(&outcome);
        results.push(result);
    }
    DeleteTopicsResponse::default().with_responses(results)
}

/// `result` has the name or the id, and gets the other.
async fn delete(
    control: &Control,
    asker: &Asker,
    result: &mut DeletableTopicResult,
) -> Result<(), Refusal> {
    let view = control.shared.cluster.load_full();
    let id = Some(result.topic_id).filter(|id| !id.is_nil());
    let unknown_id = || Refusal::new(UnknownTopicId, "there is no topic with this id");
    let shown = match (&result.name, id) {
        (Some(name), None) => name.to_string(),
        (None, Some(id)) => {
            let topic = view.topic_by_id(id.as_u128()).ok_or_else(unknown_id)?;
            let shown =
                asker.shown(&topic.name).filter(|_| asker.who.sees(Kind::Topic, &topic.name));
            shown.ok_or_else(unknown_id)?.into_owned()
        }
        _ => return Err(Refusal::new(InvalidRequest, "give either a topic's name or its id")),
    };
    result.name = Some(topic_name(&shown));
    let stored = asker.stored(&shown);
    asker.demand(Actions::DELETE, Kind::Topic, &stored)?;
    let outcome = match control.cluster.delete_topic(&stored, id).await {
        Ok(true) => Ok(()),
        Ok(false) if id.is_some() => Err(unknown_id()),
        Ok(false) => Err(unknown_topic(&stored)),
        Err(error) => Err(refusal_of(error, InvalidRequest)),
    };
    asker.record_change(Kind::Topic, &stored, "", outcome.as_ref().err());
    result.topic_id = view.topic(&stored).map_or(result.topic_id, |topic| topic.map.id);
    outcome
}
