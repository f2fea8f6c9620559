//! An error as a JSON response.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use ringmq_admin::Error;
use ringmq_remoting::code::response::{
    FLOW_CONTROL, INVALID_PARAMETER, MESSAGE_ILLEGAL, NO_PERMISSION,
};
use serde::Serialize;
use utoipa::ToSchema;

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
