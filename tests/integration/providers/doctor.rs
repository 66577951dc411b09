//! `doctor --model`.

use super::*;

#[test]
fn it_makes_one_tool_call_and_shows_the_usage_and_the_price_in_each_api() {
    for api in ["chat", "responses", "messages"] {
        let server = serving(|request| {
            let reply = request.results().first().map_or(call("look_up", json!({"name": "door"})), |it| say(it));
            reply.using(json!({"prompt_tokens": 100, "completion_tokens": 10}))
        });
        let lab = Lab::with(&server);
        lab.write("p.toml", "[models.\"mock/m\"]\ninput = 10\noutput = 100\n");
        let ran = lab.run(&format!("doctor --model mock/m --set api={api} --set reasoning_effort=low --prices p.toml"));
        let ran = ran
            .ok()
            .says(&format!("{api}, with an output cap"))
            .says("it read the tool's result")
            .says("200 tokens in (0 cached) and 20 out");
        assert!(!ran.says("billed $0.0040").says("32768").out.contains(KEY));
        assert_eq!(server.count(), 2);
        assert_eq!(server.requests()[1].body.to_string().contains("sealed rs_0"), api == "responses");
    }
}

#[test]
fn it_fails_with_the_cause_and_waits_for_nothing() {
    type Script = fn(&Request) -> Response;
    let cases: [(Script, &str); 4] = [
        (|_| Response::error(401, KEY), "[redacted] (the key was refused"),
        (|_| Response::error(503, "we are down"), "we are down"),
        (|_| say("4817"), "without calling the tool"),
        (|_| say("Let me").finishing("length"), "--set max_tokens=N"),
    ];
    for (script, cause) in cases {
        Lab::with(&serving(script)).run("doctor --model mock/m").exits(1).says("FAILED").says(cause);
    }
}
