//! Requests about the cluster catalog, and calls from other brokers.

use ringmq_access::{Identity, Kind};
use ringmq_control::Control;
use ringmq_engine::ErrorKind;
use ringmq_records::Excerpt;
use ringmq_remoting::{Command, body};

use super::{Answer, success};

pub(super) async fn show_catalog(
    control: &Control,
    who: &Identity<'_>,
    request: &Command,
) -> Answer {
    let (topic, after) = (request.optional("topic")?, request.optional("after")?);
    let page = control.cluster.page(topic, after, |name| who.sees(Kind::Topic, name)).await;
    Ok(success(request).with_body(serde_json::to_vec(&page).expect("its maps have text keys")))
}

pub(super) async fn repair_catalog(control: &Control, request: &Command) -> Answer {
    control.cluster.repair(body::decode(&request.body)?).await?;
    Ok(success(request))
}

pub(super) async fn delete_topic(control: &Control, request: &Command) -> Answer {
    let name = request.required("topic")?;
    if !control.cluster.delete_topic(name, None).await? {
        let why = format!("the cluster catalog has no topic {}", Excerpt::of(name));
        return Err(ErrorKind::UnknownTopic.because(why).into());
    }
    Ok(success(request))
}

pub(super) async fn answer_call(control: &Control, request: &Command) -> Answer {
    let (method, master_of) = (request.required("method")?, request.optional("brokerName")?);
    Ok(success(request)
        .with_body(control.cluster.calls.answer(method, master_of, &request.body).await))
}
