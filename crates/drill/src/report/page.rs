//! `report.html`: a self-contained page without scripts, starting with a summary.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use sealpoint_client::text::escape_control_chars;

use super::{
    attempt::{self, render_badge},
    model::{Report, StepReport, StepStatus},
    timeline,
};
use crate::{call::Route, evaluation::Attempt, plan::EXPERIMENTS};

/// Step ID, row label, vault state and screen state.
const STATE_ROWS: [(&str, &str, &str, &str); 5] = [
    ("2.A", "A", "unlocked", "unlocked"),
    ("2.B", "B", "locked", "unlocked"),
    ("2.C-lock", "C", "unlocked", "then locked; policy “lock”"),
    ("2.C-continue", "C", "unlocked", "then locked; policy “continue”"),
    ("2.D", "D", "locked", "locked"),
];

pub(super) fn render(report: &Report) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Sealpoint drill: " (select_headline(report).1) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                (render_summary(report))
                (render_state_table(report))
                section {
                    h2 { "Timeline" }
                    p.description { "Each column is one step, from the moment that its agents were ready. Time runs from left to right." }
                    (timeline::render(report))
                }
                (render_steps(report))
                (render_audit_log(report))
                section.attempts {
                    h2 { "All attempts" }
                    p.description {
                        "Times are UTC. Each step includes its setup calls, which show that the key works. \
                         The same data is in " code { "report.json" } "."
                    }
                    @for step in &report.steps { (attempt::render_step_attempts(step, &report.attempts)) }
                }
            }
        }
    }
}

fn select_headline(report: &Report) -> (&'static str, &'static str) {
    match (report.count_steps(StepStatus::Failed), report.finished, report.count_steps(StepStatus::NotTested))
    {
        (0, true, 0) => ("passed", "Authorization was enforced"),
        (0, true, _) => ("passed", "Authorization was enforced in all tested steps"),
        (0, false, _) => ("not-tested", "The drill did not finish"),
        _ => ("failed", "The drill failed"),
    }
}

fn render_summary(report: &Report) -> Markup {
    let (status_class, title) = select_headline(report);
    let steps_with = |status| report.steps.iter().filter(move |step| step.status == status);
    let untested: Vec<_> = steps_with(StepStatus::NotTested).map(|step| step.id.as_str()).collect();
    html! {
        header.(status_class) {
            p.metadata {
                "Sealpoint " (report.version) " · " @if report.live { "live" } @else { "automatic" } " drill · "
                (report.began.strftime("%Y-%m-%d %H:%M UTC").to_string()) " · " (report.system)
            }
            h1 { (title) span.step-counts { (report.format_step_counts()) } }
            p.description {
                "Sealpoint keeps API and SSH keys in a vault, and uses them for an AI agent that never holds \
                 them. Test agents sent " (report.attempts.len()) " calls to a " b { "recording server" }
                 ", which records every request. A refusal passes only if the server received nothing."
            }
        }
        div.two-columns {
            article.claim.(status_class) {
                h2 { "What was proved" }
                p { (report.claim) }
                @for step in steps_with(StepStatus::Failed).take(3) {
                    p.problem { a href={ "#" (step.id) } { (step.id) } " " (step.title) ": " @if let Some(first) = step.problems.first() { (first) } }
                }
            }
            article.policy {
                h2 { "The policy, when only the screen is locked" }
                @for sentence in report.policy.split_inclusive(". ") { p { (sentence) } }
            }
        }
        div.two-columns.small {
            article {
                h2 { "How it was tested" }
                ul {
                    li { b { "Real: " } (report.real.join("; ")) "." }
                    @if !report.simulated.is_empty() {
                        li { b { "Simulated: " } (report.simulated.join("; ")) ". The drill injected these into the gateway's real event handlers." }
                    }
                    li {
                        @if report.live { "On the operator's own vault and gateway" } @else { "On a temporary vault and gateway" }
                        @if report.uses_remote_server { ", with the recording server at " (escape_control_chars(&report.server_host)) } @else { ", with a local recording server" }
                        @if report.private_network { ", in a private network" } "."
                    }
                }
            }
            article {
                h2 { "What was not shown" }
                ul {
                    @if !untested.is_empty() { li { b { "Not tested: " } a href="#steps" { "steps " (untested.join(", ")) } "." } }
                    @if !report.live { li { "That this desktop reports its own screen lock and sleep: " code { "sp drill --live" } " tests that." } }
                    @for line in &report.not_shown { li { (line) } }
                }
            }
        }
    }
}

fn render_state_table(report: &Report) -> Markup {
    html! {
        section {
            h2 { "Screen and vault" }
            div.scroll-container { table.states {
                thead { tr { th { "Row" } th { "Vault" } th { "Screen" } @for route in Route::ALL { th { (route) } } th { "Result" } } }
                tbody {
                    @for (id, label, vault, screen) in STATE_ROWS {
                        @if let Some(step) = report.steps.iter().find(|step| step.id == id) {
                            tr {
                                th { a href={ "#" (id) } { (label) } } td { (vault) } td { (screen) }
                                @for route in Route::ALL { td { (render_cell(step, route, &report.attempts)) } }
                                td { (render_badge(step.status)) }
                            }
                        }
                    }
                }
            } }
        }
    }
}

fn render_cell(step: &StepReport, route: Route, attempts: &[Attempt]) -> Markup {
    let is_evaluated = |candidate: &&Attempt| {
        candidate.step == step.id
            && candidate.route == route
            && !candidate.warm_up
            && candidate.expected.is_some()
    };
    html! {
        @if let Some(attempt) = attempts.iter().find(is_evaluated) {
            span.(attempt::get_css_class(attempt)) { (attempt::format_response(attempt)) }
            small { "deliveries: " (attempt.deliveries.len()) }
        } @else { "–" }
    }
}

fn render_steps(report: &Report) -> Markup {
    html! {
        section #steps {
            h2 { "The six experiments" }
            p.description { "Four agents take each step together: over HTTP and over SSH, each through MCP and through " code { "sp run" } "." }
            div.scroll-container { table.steps {
                thead { tr { th { "Step" } th { "What was done" } th { "Expected" } th { "Result" } } }
                @for (title, number) in EXPERIMENTS.iter().zip(1..) {
                    tbody {
                        tr.group { th colspan="4" { (number) ". " (title) } }
                        @for step in report.steps.iter().filter(|step| step.experiment == number) {
                            tr {
                                th { a href={ "#" (if *title == "Audit log" { "log" } else { &step.id }) } { (step.id) } }
                                td {
                                    (step.title)
                                    @for note in &step.notes { small { (note) } }
                                    @for problem in &step.problems { small.problem { (problem) } }
                                }
                                td { (step.expected) }
                                td { (render_badge(step.status)) }
                            }
                        }
                    }
                }
            } }
        }
    }
}

fn render_audit_log(report: &Report) -> Markup {
    html! {
        section #log {
            h2 { "Audit log" }
            p.description {
                "The log is in the " code { "audit" } " directory next to this page. Verification needs no key or vault: "
                code { "sp audit verify audit" } "."
            }
            @if let Some(verification) = &report.verification {
                pre {
                    @for line in verification.output.lines() { (escape_control_chars(line)) "\n" }
                }
                @if let Some(checkpoint) = &verification.checkpoint {
                    p.description { "This signed checkpoint identifies the log. Save it to a file and pass that to " code { "--checkpoint" } ":" }
                    pre { (checkpoint) }
                }
            } @else { p { "The drill ended before verifying the log." } }
        }
    }
}
