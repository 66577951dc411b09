//! A model server that answers as a test's script says, and keeps all that it was sent.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Worker,
    Reporter,
    Controller,
}

#[derive(Clone)]
pub struct Request {
    /// How many came before it.
    pub number: usize,
    pub at: Instant,
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Arc<Value>,
    pub bytes: usize,
}

pub enum Response {
    /// A whole Chat Completions stream: a chunk for each delta, then the finish reason and the usage.
    Reply {
        deltas: Vec<Value>,
        finish: &'static str,
        usage: Option<Value>,
    },
    /// The data of these events, and nothing more.
    Events(Vec<Value>),
    /// These events, then pings for as long as the client listens.
    Stall(Vec<Value>),
    Raw {
        status: u16,
        headers: Vec<(&'static str, String)>,
        body: String,
    },
    /// This response, with its body compressed.
    Gzip(Box<Response>),
}

type Script = dyn Fn(&Request) -> Response + Send + Sync;

pub struct Server {
    port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Gives these responses first, and is competent from then on.
    pub fn opening_with(responses: Vec<Response>) -> Self {
        let responses = Mutex::new(responses.into_iter());
        Self::start(super::in_any_api(move |request| {
            responses.lock().unwrap().next().unwrap_or_else(|| super::competent(request))
        }))
    }

    pub fn start(script: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let (requests, script): (_, Arc<Script>) = (server.requests.clone(), Arc::new(script));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (requests, script) = (requests.clone(), script.clone());
                std::thread::spawn(move || serve(stream, &requests, &*script));
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/v1", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    pub fn of(&self, role: Role) -> Vec<Request> {
        self.requests().into_iter().filter(|request| request.role() == role).collect()
    }
}

fn serve(mut stream: TcpStream, requests: &Mutex<Vec<Request>>, script: &Script) -> Option<()> {
    let mut reader = BufReader::new(stream.try_clone().ok()?);
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let pairs = head.iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> = pairs.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    let (path, bytes) = (head[0].split(' ').nth(1)?.to_owned(), body.len());
    let mut request = Request {
        number: 0,
        at: Instant::now(),
        path,
        headers,
        body: Arc::new(serde_json::from_slice(&body).unwrap()),
        bytes,
    };
    {
        let mut requests = requests.lock().unwrap();
        request.number = requests.len();
        requests.push(request.clone());
    }
    let response = script(&request);
    let stalls = matches!(response, Response::Stall(_));
    stream.write_all(&response.into_http(&request)).ok()?;
    while stalls && stream.write_all(b": ping\n\n").is_ok() {
        std::thread::sleep(Duration::from_millis(20));
    }
    Some(())
}

impl Response {
    pub fn error(status: u16, message: &str) -> Self {
        Self::json(status, json!({"error": {"message": message}}))
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::Raw { status, headers: vec![("content-type", "application/json".into())], body: body.to_string() }
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        let Self::Raw { headers, .. } = &mut self else { panic!("only a raw response takes headers") };
        headers.push((name, value.into()));
        self
    }

    pub fn finishing(mut self, reason: &'static str) -> Self {
        let Self::Reply { finish, .. } = &mut self else { panic!("only a reply has a finish reason") };
        *finish = reason;
        self
    }

    /// In place of one token for every four bytes of the request, and ten for the reply.
    pub fn using(mut self, counts: Value) -> Self {
        let Self::Reply { usage, .. } = &mut self else { panic!("only a reply has usage") };
        *usage = Some(counts);
        self
    }

    /// Puts a delta before the others.
    pub fn after(mut self, first: Value) -> Self {
        let Self::Reply { deltas, .. } = &mut self else { panic!("only a reply has deltas") };
        deltas.insert(0, first);
        self
    }

    fn into_http(self, request: &Request) -> Vec<u8> {
        let events = match self {
            Self::Gzip(plain) => {
                let plain = String::from_utf8(plain.into_http(request)).unwrap();
                let (head, body) = plain.split_once("\r\n\r\n").unwrap();
                let head = format!("{head}\r\ncontent-encoding: gzip\r\n\r\n").into_bytes();
                let mut encoder = flate2::write::GzEncoder::new(head, flate2::Compression::fast());
                encoder.write_all(body.as_bytes()).unwrap();
                return encoder.finish().unwrap();
            }
            Self::Raw { status, headers, body } => {
                let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
                return format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}\r\n{body}").into();
            }
            Self::Events(events) | Self::Stall(events) => events,
            Self::Reply { deltas, finish, usage } => {
                let usage = usage.unwrap_or(json!({"prompt_tokens": request.bytes / 4, "completion_tokens": 10}));
                let last = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]});
                deltas
                    .into_iter()
                    .map(delta)
                    .chain([last, json!({"choices": [], "usage": usage}), json!("[DONE]")])
                    .collect()
            }
        };
        let data =
            |event: &Value| format!("data: {}\n\n", event.as_str().map_or_else(|| event.to_string(), str::to_owned));
        let body = events.iter().map(data).collect();
        Self::Raw { status: 200, headers: vec![("content-type", "text/event-stream".into())], body }.into_http(request)
    }
}

/// A chunk that carries this delta.
pub fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta}]})
}

pub fn say(text: &str) -> Response {
    let (first, rest) = text.split_at(text.floor_char_boundary(text.len() / 2));
    Response::Reply { deltas: vec![json!({"content": first}), json!({"content": rest})], finish: "stop", usage: None }
}

/// Every call has the same id, as some servers' do.
pub fn call(tool: &str, arguments: Value) -> Response {
    let text = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
    let (first, rest) = text.split_at(text.floor_char_boundary(text.len() / 2));
    let deltas = vec![
        json!({"tool_calls": [{"index": 0, "id": "call_0", "function": {"name": tool, "arguments": first}}]}),
        json!({"tool_calls": [{"index": 0, "function": {"arguments": rest}}]}),
    ];
    Response::Reply { deltas, finish: "tool_calls", usage: None }
}

impl Request {
    pub fn tools(&self) -> Vec<&str> {
        let tools = self.body["tools"].as_array().into_iter().flatten();
        tools.filter_map(|tool| tool["function"]["name"].as_str().or(tool["name"].as_str())).collect()
    }

    pub fn role(&self) -> Role {
        match self.tools() {
            tools if tools.is_empty() => Role::Controller,
            tools if tools.contains(&"round_report") => Role::Reporter,
            _ => Role::Worker,
        }
    }

    pub fn messages(&self) -> &[Value] {
        self.body["messages"].as_array().unwrap()
    }

    /// The role's replies so far in this conversation.
    pub fn turn(&self) -> usize {
        self.messages().iter().filter(|message| message["role"] == "assistant").count()
    }

    /// The content of the last message.
    pub fn last(&self) -> &str {
        self.messages().last().unwrap()["content"].as_str().unwrap_or_default()
    }

    /// The Worker's latest assignment, and its replies since.
    pub fn segment(&self) -> (&str, usize) {
        let is_assignment =
            |message: &Value| message["content"].as_str().is_some_and(|text| text.contains("<assignment mode="));
        let segment = &self.messages()[self.messages().iter().rposition(is_assignment).unwrap()..];
        (
            segment[0]["content"].as_str().unwrap(),
            segment.iter().filter(|message| message["role"] == "assistant").count(),
        )
    }

    /// The results of the tool calls so far.
    pub fn results(&self) -> Vec<&str> {
        self.messages()
            .iter()
            .filter(|message| message["role"] == "tool")
            .map(|message| message["content"].as_str().unwrap())
            .collect()
    }

    /// All the messages, as JSON.
    pub fn text(&self) -> String {
        self.body["messages"].to_string()
    }
}
