//! Errors as JSON, and reading requests so that their errors are too.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use ringmq_admin::Error;
use ringmq_remoting::code::response::{
    FLOW_CONTROL, INVALID_PARAMETER, MESSAGE_ILLEGAL, NO_PERMISSION,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

pub(super) type Answer<T> = Result<Json<T>, Failure>;

#[derive(Serialize, ToSchema)]
pub(crate) struct Failure {
    #[serde(skip)]
    status: StatusCode,
    /// One line, with the cause and the remedy.
    error: String,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string() }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Conflict(_) => StatusCode::CONFLICT,
            Error::Stopped(_) => StatusCode::BAD_GATEWAY,
            Error::Client(ringmq_client::Error::Name(_) | ringmq_client::Error::Unsendable(_)) => {
                StatusCode::BAD_REQUEST
            }
            Error::Client(error) => match error.code() {
                Some(INVALID_PARAMETER | MESSAGE_ILLEGAL) => StatusCode::BAD_REQUEST,
                Some(NO_PERMISSION) => StatusCode::FORBIDDEN,
                Some(FLOW_CONTROL) => StatusCode::TOO_MANY_REQUESTS,
                _ => StatusCode::BAD_GATEWAY,
            },
        };
        Self::new(status, error)
    }
}

pub(super) struct Params<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|why| Failure::new(why.status(), why.body_text()))
    }
}

pub(super) struct Raw(pub Bytes);

impl<S: Send + Sync> FromRequest<S> for Raw {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let bytes = Bytes::from_request(request, state).await;
        bytes.map(Self).map_err(|why| Failure::new(why.status(), why.body_text()))
    }
}

/// JSON, whatever the content type, which `curl -d` gets wrong. No body is `{}`.
pub(super) struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let Raw(bytes) = Raw::from_request(request, state).await?;
        let parsed = serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes });
        parsed.map(Self).map_err(|why| {
            Failure::new(StatusCode::BAD_REQUEST, format!("the body does not fit: {why}"))
        })
    }
}
