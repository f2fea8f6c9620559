//! Refusing a query or a body that an operation would not read.
//!
//! An operation that has either refuses unknown names in it by itself.

use std::sync::Arc;

use axum::extract::{FromRequest, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use ringmq_records::Excerpt;
use utoipa::openapi::OpenApi;
use utoipa::openapi::path::{Operation, ParameterIn};

use super::Failure;
use super::extract::Raw;

fn operation<'a>(api: &'a OpenApi, request: &Request) -> Option<&'a Operation> {
    let path = Vec::from_iter(request.uri().path().split('/'));
    let fits = |(part, given): (&str, &&str)| part.starts_with('{') || part == *given;
    let (_, item) = api.paths.paths.iter().find(|(template, _)| {
        template.split('/').count() == path.len() && template.split('/').zip(&path).all(fits)
    })?;
    match *request.method() {
        Method::GET => item.get.as_ref(),
        Method::PUT => item.put.as_ref(),
        Method::POST => item.post.as_ref(),
        Method::PATCH => item.patch.as_ref(),
        Method::DELETE => item.delete.as_ref(),
        _ => None,
    }
}

pub(super) async fn refuse(
    State(api): State<Arc<OpenApi>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let Some(operation) = operation(&api, &request) else {
        return Ok(next.run(request).await);
    };
    let mut parameters = operation.parameters.iter().flatten();
    if let Some(query) = request.uri().query().filter(|query| !query.is_empty())
        && !parameters.any(|it| it.parameter_in == ParameterIn::Query)
    {
        let why = format!("this request takes no parameters; leave out {}", Excerpt::of(query));
        return Err(Failure::new(StatusCode::BAD_REQUEST, why));
    }
    if operation.request_body.is_none() {
        let Raw(body) =
            Raw::from_request(Request::new(std::mem::take(request.body_mut())), &()).await?;
        if !matches!(body.trim_ascii(), b"" | b"{}") {
            let why = "this request takes no body; /api/openapi.json has its parameters";
            return Err(Failure::new(StatusCode::BAD_REQUEST, why));
        }
    }
    Ok(next.run(request).await)
}
