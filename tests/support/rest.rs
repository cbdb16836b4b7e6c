use serde_json::Value;
use ureq::http::{HeaderMap, Request};

#[derive(Clone)]
pub struct Rest {
    pub url: String,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or(Value::Null)
    }
}

impl Rest {
    /// `line` is a method and a path. `None` if the server does not answer.
    pub fn try_send(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Option<Answer> {
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let json = [("Content-Type", "application/json")]
            .into_iter()
            .filter(|(name, _)| headers.iter().all(|header| header.0 != *name));
        for (name, value) in headers.iter().copied().chain(json) {
            request = request.header(name, value);
        }
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .build()
            .new_agent();
        let mut response = agent.run(request.body(body).unwrap()).ok()?;
        let text = response.body_mut().read_to_string().ok()?;
        Some(Answer {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text,
        })
    }

    /// A null `body` sends none.
    #[track_caller]
    pub fn expect(&self, status: u16, line: &str, body: &Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer = self.try_send(line, &[], &body).expect(line);
        assert_eq!(answer.status, status, "{line}: {}", answer.text);
        answer.json()
    }

    #[track_caller]
    pub fn act(&self, status: u16, line: &str) -> Value {
        self.expect(status, line, &Value::Null)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.act(200, &format!("GET {path}"))
    }

    #[track_caller]
    pub fn create(&self, name: &str, config: &Value) -> Value {
        self.expect(201, "POST /connectors", &serde_json::json!({ "name": name, "config": config }))
    }

    pub fn await_health(&self) {
        super::until("a healthy worker", || {
            self.try_send("GET /health", &[], "").is_some_and(|answer| answer.status == 200)
        });
    }
}
