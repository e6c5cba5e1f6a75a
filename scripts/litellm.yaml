# LiteLLM's proxy for scripts/test-servers.sh. It reaches one llama.cpp through three vendors' APIs.
model_list:
  - model_name: chat
    litellm_params: { model: openai/smol, api_base: os.environ/LLAMA_API, api_key: none }
  - model_name: responses
    litellm_params: { model: openai/responses/smol, api_base: os.environ/LLAMA_API, api_key: none }
  - model_name: anthropic
    litellm_params: { model: anthropic/smol, api_base: os.environ/LLAMA_ROOT, api_key: none }
  - model_name: limited
    litellm_params: { model: openai/smol, api_key: none, mock_response: litellm.RateLimitError }
general_settings:
  master_key: sk-only-for-tests-on-loopback
router_settings:
  num_retries: 0
