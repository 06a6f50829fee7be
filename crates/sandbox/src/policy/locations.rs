//! Well-known paths. Relative ones are in the home directory; `.config/`, `.cache/` and `.local/share/` follow
//! the XDG variables as well.

use super::project_files::Comparison;

pub(super) const PRIVATE_DIRECTORIES: [&str; 5] = ["/tmp", "/var/tmp", "/run", "/var/run", "/dev"];

/// Parts of `/run` that hold programs and drivers on NixOS and Guix.
pub(super) const SYSTEM_PROFILES: [&str; 3] =
    ["/run/current-system", "/run/opengl-driver", "/run/booted-system"];

/// Prefixes of names in `/dev`: GPUs and other accelerators.
pub(super) const GPU_DEVICE_PREFIXES: [&str; 5] = ["dri", "nvidia", "kfd", "dxg", "accel"];
pub(super) const BASIC_DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

pub(super) const XDG_DIRECTORIES: [(&str, &str); 3] =
    [(".config", "XDG_CONFIG_HOME"), (".cache", "XDG_CACHE_HOME"), (".local/share", "XDG_DATA_HOME")];

/// Directories that a variable moves, in addition to the XDG ones.
pub(super) const MOVABLE_DIRECTORIES: [(&str, &str); 12] = [
    (".cargo", "CARGO_HOME"),
    (".npm", "npm_config_cache"),
    (".cache/pip", "PIP_CACHE_DIR"),
    (".cache/uv", "UV_CACHE_DIR"),
    (".cache/go-build", "GOCACHE"),
    ("go/pkg/mod", "GOMODCACHE"),
    (".gradle", "GRADLE_USER_HOME"),
    (".cache/ms-playwright", "PLAYWRIGHT_BROWSERS_PATH"),
    (".cache/huggingface", "HF_HOME"),
    (".claude", "CLAUDE_CONFIG_DIR"),
    (".codex", "CODEX_HOME"),
    (".gnupg", "GNUPGHOME"),
];

/// Each package cache, and the program for which it is created if it is missing.
pub(super) const PACKAGE_CACHES: [(&str, Option<&str>); 34] = [
    (".npm", Some("npm")),
    (".cache/node-gyp", None),
    (".cache/node", None),
    (".cache/yarn", Some("yarn")),
    (".yarn/berry", None),
    (".cache/pnpm", Some("pnpm")),
    (".local/share/pnpm/store", Some("pnpm")),
    (".bun/install/cache", Some("bun")),
    (".cache/deno", Some("deno")),
    (".cache/ms-playwright", None),
    (".cache/pip", Some("pip")),
    (".cache/uv", Some("uv")),
    (".local/share/uv/python", Some("uv")),
    (".cache/pypoetry", Some("poetry")),
    (".cache/huggingface/hub", None),
    (".cache/torch", None),
    (".triton", None),
    (".cargo/registry", Some("cargo")),
    (".cargo/git", Some("cargo")),
    (".cargo/.package-cache", None),
    (".cargo/.package-cache-mutate", None),
    (".cache/sccache", None),
    (".cache/ccache", None),
    (".cache/go-build", Some("go")),
    ("go/pkg/mod", Some("go")),
    ("go/pkg/sumdb", Some("go")),
    (".m2/repository", Some("mvn")),
    (".gradle", Some("gradle")),
    (".nuget/packages", Some("dotnet")),
    (".cache/composer", Some("composer")),
    ("Library/Caches/pip", None),
    ("Library/Caches/go-build", None),
    ("Library/Caches/Yarn", None),
    ("Library/Caches/ms-playwright", None),
];

/// Tools create entries here that programs outside later run, so new entries last for one session. Each has the
/// program for which it is created if it is missing; `None` for any.
pub(super) const DISCARDING_DIRECTORIES: [(&str, Option<&str>); 2] =
    [(".cache", None), (".local/share/uv/tools", Some("uv"))];

/// Each agent's state, and the word in the command line for which the directory is created if it is missing.
pub(super) const AGENT_STATE: [(&str, Option<&str>); 10] = [
    (".claude", Some("claude")),
    (".claude.json", None),
    (".cache/claude-cli-nodejs", None),
    (".local/state/claude", None),
    (".codex", Some("codex")),
    (".gemini", Some("gemini")),
    (".copilot", Some("copilot")),
    (".local/share/opencode", Some("opencode")),
    (".local/state/opencode", Some("opencode")),
    (".aider", Some("aider")),
];

/// Claude Code's state file, which has to exist because the home directory is read-only.
pub(super) const CLAUDE_STATE_FILE: &str = ".claude.json";

/// Parts of an agent's state through which two sessions would share a daemon or run each other's code.
pub(super) const PER_SESSION_STATE: [&str; 6] = [
    ".codex/app-server-control",
    ".codex/app-server-daemon",
    ".codex/packages/app-server-daemon",
    ".codex/shell_snapshots",
    ".claude/shell-snapshots",
    ".claude/session-env",
];

/// What runs later outside the sandbox, and could be inside a writable directory.
pub(super) const EXECUTED_LATER: [&str; 32] = [
    ".claude/settings.json",
    ".claude/hooks",
    ".claude/plugins",
    ".claude/agents",
    ".claude/commands",
    ".claude/skills",
    ".claude/local",
    ".codex/hooks.json",
    ".codex/rules",
    ".codex/.env",
    ".codex/packages/standalone",
    ".gemini/extensions",
    ".copilot/mcp-config.json",
    ".gradle/init.d",
    ".gradle/init.gradle",
    ".gradle/init.gradle.kts",
    ".config/autostart",
    ".config/systemd",
    ".config/environment.d",
    ".config/fish",
    ".config/git",
    ".config/direnv",
    ".local/share/applications",
    ".local/share/systemd",
    ".bashrc",
    ".bash_profile",
    ".profile",
    ".zshrc",
    ".zshenv",
    ".zprofile",
    ".gitconfig",
    "Library/LaunchAgents",
];

/// Files that name programs to run, and that the agent itself has to rewrite.
pub(super) const REWRITTEN_BY_AGENTS: [(&str, Comparison); 4] = [
    (CLAUDE_STATE_FILE, Comparison::AgentJson),
    (".claude/.claude.json", Comparison::AgentJson),
    (".gemini/settings.json", Comparison::AgentJson),
    (".codex/config.toml", Comparison::CodexConfig),
];

pub(super) const HIDDEN_PATHS: [(&str, &[&str]); 4] = [
    (
        "a credential store",
        &[
            ".sealpoint",
            ".ssh",
            ".gnupg",
            ".aws/sso",
            ".aws/cli",
            ".aws/login",
            ".azure",
            ".config/gcloud",
            ".config/op",
            ".config/sops",
            ".config/age",
            ".config/rclone",
            ".config/doctl",
            ".config/github-copilot",
            ".password-store",
            ".local/share/keyrings",
            ".local/share/kwalletd",
            ".pki",
            ".vault-token",
            ".pgpass",
            ".cache/huggingface/token",
            ".cache/huggingface/stored_tokens",
            ".Xauthority",
            ".ICEauthority",
            "Library/Keychains",
            "/etc/shadow",
            "/etc/gshadow",
            "/etc/ssl/private",
        ],
    ),
    (
        "a browser or mail profile",
        &[
            ".mozilla",
            ".thunderbird",
            ".config/mozilla",
            ".config/google-chrome",
            ".config/chromium",
            ".config/BraveSoftware",
            ".config/microsoft-edge",
            ".config/vivaldi",
            ".config/opera",
            ".cache/mozilla",
            ".cache/google-chrome",
            ".cache/chromium",
            ".var/app",
            "snap/firefox",
            "snap/chromium",
            "Library/Cookies",
            "Library/Safari",
            "Library/Application Support/Google/Chrome",
            "Library/Application Support/Firefox",
        ],
    ),
    (
        "shell history",
        &[
            ".bash_history",
            ".zsh_history",
            ".zsh_sessions",
            ".histfile",
            ".python_history",
            ".node_repl_history",
            ".psql_history",
            ".mysql_history",
            ".local/share/fish/fish_history",
            ".local/share/atuin",
        ],
    ),
    (
        "sockets of a service outside the sandbox",
        &[".docker/run", ".docker/desktop", ".colima", ".lima", ".orbstack/run", ".1password"],
    ),
];

/// Hidden if they hold a secret, and readable if they hold only settings and placeholders.
pub(super) const CREDENTIAL_FILES: [&str; 17] = [
    ".aws/credentials",
    ".aws/config",
    ".netrc",
    ".npmrc",
    ".yarnrc.yml",
    ".pypirc",
    ".git-credentials",
    ".config/git/credentials",
    ".config/gh/hosts.yml",
    ".docker/config.json",
    ".kube/config",
    ".cargo/credentials.toml",
    ".cargo/credentials",
    ".gem/credentials",
    ".gradle/gradle.properties",
    ".terraform.d/credentials.tfrc.json",
    ".my.cnf",
];

/// Whether a file in `~/.ssh` is configuration or a public key.
pub(super) fn is_public_ssh_file(name: &str) -> bool {
    ["config", "config.d", "conf.d", "known_hosts", "known_hosts2", "allowed_signers"].contains(&name)
        || name.ends_with(".pub")
}
