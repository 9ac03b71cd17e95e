//! The calls to Temporal. The workflow does nothing but keep signals, show its progress, continue as new and end.

use std::error::Error;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::Serialize;
use temporalio_client::errors::ClientConnectError;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, IntoRequest, Status};
use temporalio_client::{Connection, ConnectionOptions, RetryOptions};
use temporalio_common::protos::temporal::api::command::v1::{
    CancelWorkflowExecutionCommandAttributes, Command, CompleteWorkflowExecutionCommandAttributes,
    ContinueAsNewWorkflowExecutionCommandAttributes, FailWorkflowExecutionCommandAttributes,
    ModifyWorkflowPropertiesCommandAttributes, command,
};
use temporalio_common::protos::temporal::api::common::v1::{
    Memo, Payload, Payloads, WorkflowExecution, WorkflowType,
};
use temporalio_common::protos::temporal::api::enums::v1::{CommandType, WorkflowIdReusePolicy};
use temporalio_common::protos::temporal::api::failure::v1::Failure;
use temporalio_common::protos::temporal::api::history::v1::HistoryEvent;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    GetWorkflowExecutionHistoryRequest, PollWorkflowTaskQueueRequest,
    RespondWorkflowTaskCompletedRequest, SignalWorkflowExecutionRequest,
    StartWorkflowExecutionRequest,
};

use super::message::{Envelope, PROTOCOL};
use super::options::Temporal;
use crate::error::quotes;
use crate::hash;
use crate::report::Verdict;
use crate::text::first;

const SIGNAL: &str = "messages";
/// Signals wait while a task is out, so this is how long a process can hold up the others by dying with one.
const TASK_TIMEOUT: Duration = Duration::from_secs(2);
const PAGE: i32 = 200;

/// Makes a message of the protocol, whose types may gain fields.
macro_rules! proto {
    ($type:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = $type::default();
        $(message.$field = $value;)*
        message
    }};
}

#[derive(Debug)]
pub(super) enum CallError {
    /// Another try may do better.
    Passing(String),
    /// The same, but only after a longer wait: a quota is used up.
    Throttled(String),
    /// The workflow or its namespace is not there, or the workflow has closed.
    NotFound(String),
    Lasting(String),
}

/// An event that matters to the run.
#[derive(Debug)]
pub(super) enum HistoryEntry {
    /// With its size, and when the server stored it.
    Envelope(Envelope, usize, Timestamp),
    CancelRequested,
    /// An execution begins, which expires after that long.
    Started(Duration),
    Expired,
    /// In any other way.
    Closed,
}

/// How far the history has been read.
#[derive(Clone, Debug)]
pub(super) struct Cursor {
    pub(super) execution: String,
    page: Vec<u8>,
}

#[derive(Clone)]
pub(super) struct Workflow {
    connection: Connection,
    namespace: String,
    id: String,
    process: String,
}

impl Workflow {
    pub(super) async fn connect(options: &Temporal, run: &str) -> Result<Self, CallError> {
        let (url, tls) = options.endpoint().map_err(CallError::Lasting)?;
        let connection = ConnectionOptions::new(url)
            .maybe_tls_options(tls)
            .maybe_api_key(options.api_key.clone())
            .maybe_headers(Some(options.headers.clone()).filter(|it| !it.is_empty()))
            .maybe_http_connect_proxy(options.proxy_options().map_err(CallError::Lasting)?)
            .retry_options(RetryOptions::no_retries())
            .dns_load_balancing(None);
        Ok(Self {
            connection: Connection::connect(connection.build()).await?,
            namespace: options.namespace.clone(),
            id: workflow_id(run, &options.run_id),
            process: options.process_name.clone(),
        })
    }

    /// Starts the workflow, unless another process has. An execution of it that nobody continues ends after `expiry`.
    pub(super) async fn start(&self, expiry: Duration) -> Result<(), CallError> {
        let start = proto!(StartWorkflowExecutionRequest {
            namespace: self.namespace.clone(),
            workflow_id: self.id.clone(),
            workflow_type: Some(workflow_type()),
            task_queue: Some(self.task_queue()),
            workflow_run_timeout: expiry.try_into().ok(),
            workflow_task_timeout: TASK_TIMEOUT.try_into().ok(),
            workflow_id_reuse_policy: WorkflowIdReusePolicy::RejectDuplicate.into(),
            identity: self.process.clone(),
        });
        match self.connection.clone().start_workflow_execution(start.into_request()).await {
            Err(status) if status.code() != Code::AlreadyExists => Err(status.into()),
            _ => Ok(()),
        }
    }

    /// The start of its first execution.
    pub(super) async fn beginning(&self) -> Result<Cursor, CallError> {
        let latest = Cursor { execution: String::new(), page: Vec::new() };
        match self.events(&latest, 1).await?.0.into_iter().next().and_then(|event| event.attributes)
        {
            Some(Attributes::WorkflowExecutionStartedEventAttributes(started))
                if started.workflow_type == Some(workflow_type()) =>
            {
                Ok(Cursor { execution: started.first_execution_run_id, ..latest })
            }
            _ => Err(CallError::Lasting(format!(
                "workflow '{}' was not started by this version of laneway",
                self.id
            ))),
        }
    }

    pub(super) async fn append(&self, envelope: &Envelope) -> Result<(), CallError> {
        let signal = proto!(SignalWorkflowExecutionRequest {
            namespace: self.namespace.clone(),
            workflow_execution: Some(self.execution("")),
            signal_name: SIGNAL.to_owned(),
            input: Some(json(envelope)),
            identity: self.process.clone(),
        });
        self.connection.clone().signal_workflow_execution(signal.into_request()).await?;
        Ok(())
    }

    /// Waits for what comes after `cursor`, and gives that with the next cursor.
    pub(super) async fn read(
        &self,
        cursor: &Cursor,
    ) -> Result<(Vec<HistoryEntry>, Cursor), CallError> {
        let (events, page) = self.events(cursor, PAGE).await?;
        let next = events.last().and_then(|last| match &last.attributes {
            Some(Attributes::WorkflowExecutionContinuedAsNewEventAttributes(it)) => {
                Some(it.new_execution_run_id.clone())
            }
            _ => None,
        });
        let entries = events.into_iter().filter_map(|event| entry(event).transpose());
        let mut entries: Vec<_> = entries.collect::<Result<_, _>>()?;
        if let Some(execution) = next {
            return Ok((entries, Cursor { execution, page: Vec::new() }));
        }
        // Only the history of a closed execution has a last page.
        entries.extend(page.is_empty().then_some(HistoryEntry::Closed));
        Ok((entries, Cursor { execution: cursor.execution.clone(), page }))
    }

    /// Puts that text in the workflow's memo.
    pub(super) async fn show(&self, progress: &str) -> Result<(), CallError> {
        self.do_task(|_| vec![showing(progress)]).await
    }

    /// Has the workflow go on with an empty history, unless it has left that execution already.
    pub(super) async fn continue_as_new(
        &self,
        execution: &str,
        expiry: Duration,
        progress: &str,
    ) -> Result<(), CallError> {
        let attributes = proto!(ContinueAsNewWorkflowExecutionCommandAttributes {
            workflow_type: Some(workflow_type()),
            task_queue: Some(self.task_queue()),
            workflow_run_timeout: expiry.try_into().ok(),
            workflow_task_timeout: TASK_TIMEOUT.try_into().ok(),
            memo: Some(memo(progress)),
        });
        let command = command(
            CommandType::ContinueAsNewWorkflowExecution,
            command::Attributes::ContinueAsNewWorkflowExecutionCommandAttributes(attributes),
        );
        self.do_task(|its| Vec::from_iter((its == execution).then_some(command))).await
    }

    /// Ends it with the status that matches the verdict.
    pub(super) async fn end(
        &self,
        verdict: Verdict,
        why: &str,
        progress: &str,
    ) -> Result<(), CallError> {
        let end = match verdict {
            Verdict::Passed => command(
                CommandType::CompleteWorkflowExecution,
                command::Attributes::CompleteWorkflowExecutionCommandAttributes(proto!(
                    CompleteWorkflowExecutionCommandAttributes { result: Some(json(&verdict)) }
                )),
            ),
            Verdict::Cancelled => command(
                CommandType::CancelWorkflowExecution,
                command::Attributes::CancelWorkflowExecutionCommandAttributes(proto!(
                    CancelWorkflowExecutionCommandAttributes { details: Some(json(&verdict)) }
                )),
            ),
            _ => command(
                CommandType::FailWorkflowExecution,
                command::Attributes::FailWorkflowExecutionCommandAttributes(proto!(
                    FailWorkflowExecutionCommandAttributes {
                        failure: Some(proto!(Failure { message: why.to_owned() }))
                    }
                )),
            ),
        };
        self.do_task(|_| vec![showing(progress), end]).await
    }

    /// Takes the workflow's task, and answers with the commands for its execution. The server
    /// refuses a closing one if a signal came meanwhile.
    async fn do_task(&self, commands: impl FnOnce(&str) -> Vec<Command>) -> Result<(), CallError> {
        let poll = proto!(PollWorkflowTaskQueueRequest {
            namespace: self.namespace.clone(),
            task_queue: Some(self.task_queue()),
            identity: self.process.clone(),
        });
        let task = self
            .connection
            .clone()
            .poll_workflow_task_queue(poll.into_request())
            .await?
            .into_inner();
        let execution = task
            .workflow_execution
            .ok_or_else(|| CallError::Passing("it has no task".to_owned()))?;
        let answer = proto!(RespondWorkflowTaskCompletedRequest {
            namespace: self.namespace.clone(),
            task_token: task.task_token,
            commands: commands(&execution.run_id),
            identity: self.process.clone(),
        });
        self.connection.clone().respond_workflow_task_completed(answer.into_request()).await?;
        Ok(())
    }

    async fn events(
        &self,
        cursor: &Cursor,
        most: i32,
    ) -> Result<(Vec<HistoryEvent>, Vec<u8>), CallError> {
        let request = proto!(GetWorkflowExecutionHistoryRequest {
            namespace: self.namespace.clone(),
            execution: Some(self.execution(&cursor.execution)),
            maximum_page_size: most,
            next_page_token: cursor.page.clone(),
            // A server throttles long polls first.
            wait_new_event: most > 1,
        });
        let page = self
            .connection
            .clone()
            .get_workflow_execution_history(request.into_request())
            .await?
            .into_inner();
        Ok((page.history.map(|history| history.events).unwrap_or_default(), page.next_page_token))
    }

    /// An empty `run_id` stands for the latest.
    fn execution(&self, run_id: &str) -> WorkflowExecution {
        proto!(WorkflowExecution { workflow_id: self.id.clone(), run_id: run_id.to_owned() })
    }

    /// One of its own, so that no process takes the task of another run.
    fn task_queue(&self) -> TaskQueue {
        proto!(TaskQueue { name: self.id.clone() })
    }
}

/// It stays under the 255 characters of a server on SQL, and the hash keeps any two apart.
fn workflow_id(run: &str, id: &str) -> String {
    let name = first(run, 100);
    format!("laneway/{name}/{id}/{:08x}", hash::stable(0, &[run, id]) as u32)
}

fn workflow_type() -> WorkflowType {
    proto!(WorkflowType { name: format!("laneway-run-{PROTOCOL}") })
}

fn command(kind: CommandType, attributes: command::Attributes) -> Command {
    proto!(Command { command_type: kind.into(), attributes: Some(attributes) })
}

fn showing(progress: &str) -> Command {
    let attributes =
        proto!(ModifyWorkflowPropertiesCommandAttributes { upserted_memo: Some(memo(progress)) });
    command(
        CommandType::ModifyWorkflowProperties,
        command::Attributes::ModifyWorkflowPropertiesCommandAttributes(attributes),
    )
}

fn memo(progress: &str) -> Memo {
    proto!(Memo {
        fields: json(&progress)
            .payloads
            .into_iter()
            .map(|it| ("progress".to_owned(), it))
            .collect()
    })
}

fn json(value: &impl Serialize) -> Payloads {
    let payload = proto!(Payload {
        metadata: [("encoding".to_owned(), b"json/plain".to_vec())].into(),
        data: serde_json::to_vec(value).expect("a message has only text for keys"),
    });
    proto!(Payloads { payloads: vec![payload] })
}

fn entry(event: HistoryEvent) -> Result<Option<HistoryEntry>, CallError> {
    Ok(Some(match event.attributes {
        Some(Attributes::WorkflowExecutionSignaledEventAttributes(signal))
            if signal.signal_name == SIGNAL =>
        {
            let data =
                signal.input.and_then(|mut input| input.payloads.pop()).unwrap_or_default().data;
            let unreadable =
                |error| CallError::Lasting(format!("a signal cannot be read: {error}"));
            let time =
                event.event_time.and_then(|time| SystemTime::try_from(time).ok()?.try_into().ok());
            HistoryEntry::Envelope(
                serde_json::from_slice(&data).map_err(unreadable)?,
                data.len(),
                time.unwrap_or_default(),
            )
        }
        Some(Attributes::WorkflowExecutionCancelRequestedEventAttributes(_)) => {
            HistoryEntry::CancelRequested
        }
        Some(Attributes::WorkflowExecutionStartedEventAttributes(started)) => {
            HistoryEntry::Started(
                started.workflow_run_timeout.and_then(|it| it.try_into().ok()).unwrap_or_default(),
            )
        }
        Some(Attributes::WorkflowExecutionTimedOutEventAttributes(_)) => HistoryEntry::Expired,
        _ => return Ok(None),
    }))
}

impl From<Status> for CallError {
    fn from(status: Status) -> Self {
        let text = with_causes(status.message().to_owned(), status.source());
        match status.code() {
            Code::NotFound => Self::NotFound(text),
            // The server also says so for the moment in which the workflow continues as new.
            Code::ResourceExhausted if !text.contains("is closing") => Self::Throttled(text),
            Code::InvalidArgument | Code::PermissionDenied | Code::Unauthenticated => {
                Self::Lasting(text)
            }
            _ => Self::Passing(text),
        }
    }
}

impl From<ClientConnectError> for CallError {
    fn from(error: ClientConnectError) -> Self {
        match error {
            ClientConnectError::SystemInfoCallError(status) => status.into(),
            ClientConnectError::TonicTransportError(error) => {
                Self::Passing(with_causes(error.to_string(), error.source()))
            }
            error => Self::Lasting(error.to_string()),
        }
    }
}

fn with_causes(mut text: String, source: Option<&dyn Error>) -> String {
    for cause in std::iter::successors(source, |&cause| cause.source()).map(ToString::to_string) {
        if !quotes(&text, &cause) {
            text += &format!(": {cause}");
        }
    }
    text
}
