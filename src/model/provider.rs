//! What is known of each provider before the first call.

use reqwest::Url;

use crate::protocol::sampling::Api;

#[derive(Clone, Copy, Debug)]
pub struct Provider {
    pub name: &'static str,
    /// The default API, at any address but OpenAI's own.
    pub api: Api,
    pub base_url: Option<&'static str>,
    pub needs_key: bool,
    /// The Chat Completions field for the output cap.
    pub cap_field: &'static str,
    /// Request fields that it refuses or does not document.
    pub unsupported_fields: &'static [&'static str],
}

const COMPATIBLE: Provider = Provider {
    name: "",
    api: Api::Chat,
    base_url: None,
    needs_key: false,
    cap_field: "max_tokens",
    unsupported_fields: &[],
};

const fn hosted(name: &'static str, base_url: &'static str) -> Provider {
    Provider { name, base_url: Some(base_url), needs_key: true, ..COMPATIBLE }
}

const fn local(name: &'static str, base_url: &'static str) -> Provider {
    Provider { name, base_url: Some(base_url), ..COMPATIBLE }
}

/// The providers that have a default address. A new provider is added here.
pub const KNOWN: [Provider; 10] = [
    Provider { cap_field: "max_completion_tokens", ..hosted("openai", "https://api.openai.com/v1") },
    Provider { api: Api::Messages, ..hosted("anthropic", "https://api.anthropic.com") },
    hosted("dashscope", "https://dashscope-intl.aliyuncs.com/compatible-mode/v1"),
    hosted("deepseek", "https://api.deepseek.com"),
    Provider { unsupported_fields: &["parallel_tool_calls"], ..hosted("zai", "https://api.z.ai/api/paas/v4") },
    hosted("openrouter", "https://openrouter.ai/api/v1"),
    Provider {
        unsupported_fields: &["seed", "parallel_tool_calls"],
        ..hosted("gemini", "https://generativelanguage.googleapis.com/v1beta/openai")
    },
    local("vllm", "http://localhost:8000/v1"),
    local("llamacpp", "http://localhost:8080/v1"),
    local("ollama", "http://localhost:11434/v1"),
];

impl Provider {
    /// The known provider of this name. Any other name is taken for a server that speaks Chat Completions.
    pub fn named(name: &str) -> Self {
        KNOWN.into_iter().find(|provider| provider.name == name).unwrap_or(COMPATIBLE)
    }

    /// The hosted provider whose server this is, in any of its regions.
    pub fn at(url: &Url) -> Option<Self> {
        let name = match url.domain()?.trim_end_matches('.') {
            host if host == "api.openai.com" || host.ends_with(".api.openai.com") => "openai",
            host if host.ends_with(".aliyuncs.com") && (host.contains("dashscope") || host.contains(".maas.")) => {
                "dashscope"
            }
            host => {
                let is_own = |provider: &Self| provider.base_url.and_then(|url| url.split('/').nth(2)) == Some(host);
                return KNOWN.into_iter().find(is_own);
            }
        };
        Some(Self::named(name))
    }
}

/// The name of a provider's variable, such as `OPENAI_API_KEY`.
pub fn variable(provider: &str, suffix: &str) -> String {
    format!("{}_{suffix}", provider.to_ascii_uppercase().replace('-', "_"))
}
