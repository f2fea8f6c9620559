//! Two replicas show each other that they know the cluster secret, before the handshake.
//!
//! Each proof covers a fresh number from either side, so none can be used again. The caller proves
//! first, so a stranger gets nothing to guess the secret from.

use ringmq_access::{Credentials, random_secret};
use ringmq_replication::printable;
use ringmq_tls::Stream;
use serde::{Deserialize, Serialize};

use super::messages::{read_message, write_message};

const MAX_BYTES: usize = 1024;
pub(super) const LACKS_SECRET: &str =
    "only one of the two has a cluster secret; set clusterSecretFile alike on both";
const OTHER_SECRET: &str =
    "the two have different cluster secrets; give them the same clusterSecretFile";

#[derive(Serialize, Deserialize)]
enum Step {
    Challenge(String),
    Proof(String),
    /// Has the same bytes as the refusal of a handshake.
    Refused(String),
}

async fn read(stream: &mut Stream) -> Result<Step, String> {
    match read_message(stream, MAX_BYTES).await {
        Ok(Step::Refused(why)) => Err(printable(&why)),
        step => step,
    }
}

pub(super) async fn prove(stream: &mut Stream, secret: &Credentials) -> Result<(), String> {
    let own = random_secret().expose().to_owned();
    write_message(stream, &Step::Challenge(own.clone())).await?;
    let Step::Challenge(theirs) = read(stream).await? else { return Err(LACKS_SECRET.into()) };
    write_message(stream, &Step::Proof(secret.proof(&["caller", &own, &theirs]))).await?;
    match read(stream).await? {
        Step::Proof(proof) if secret.is_proof(&proof, &["answerer", &own, &theirs]) => Ok(()),
        _ => Err(OTHER_SECRET.into()),
    }
}

pub(super) async fn demand_proof(stream: &mut Stream, secret: &Credentials) -> Result<(), String> {
    let Ok(Step::Challenge(theirs)) = read(stream).await else { return Err(LACKS_SECRET.into()) };
    let own = random_secret().expose().to_owned();
    write_message(stream, &Step::Challenge(own.clone())).await?;
    match read(stream).await? {
        Step::Proof(proof) if secret.is_proof(&proof, &["caller", &theirs, &own]) => {
            write_message(stream, &Step::Proof(secret.proof(&["answerer", &theirs, &own]))).await
        }
        _ => Err(OTHER_SECRET.into()),
    }
}
