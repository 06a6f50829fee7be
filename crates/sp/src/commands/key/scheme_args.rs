//! Command-line options generated from the option fields that the auth schemes declare.

use clap::{Arg, ArgAction, ArgMatches, Command};
use sealpoint_credentials::{Descriptor, OptionField, OptionKind, list_option_fields};
use sealpoint_vault::OptionValue;

/// The options that were given, by field name.
#[derive(Clone, Default)]
pub(super) struct SchemeArgs(pub(super) Vec<(&'static str, OptionValue)>);

impl clap::Args for SchemeArgs {
    fn augment_args(command: Command) -> Command {
        command.args(list_option_fields().map(|(descriptor, field)| build_arg(descriptor, field)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SchemeArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let values =
            list_option_fields().filter_map(|(_, field)| Some((field.name, get_value(matches, field)?)));
        Ok(Self(values.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

fn build_arg(descriptor: &Descriptor, field: &OptionField) -> Arg {
    let repetition = if field.kind == OptionKind::List { "; may be repeated" } else { "" };
    let help = format!("{}{repetition} (--auth {})", field.label, descriptor.name);
    let arg = Arg::new(field.name).long(field.flag).help(help).help_heading("Scheme options");
    match field.kind {
        OptionKind::Text => arg.value_name("TEXT"),
        OptionKind::Url => arg.value_name("URL"),
        OptionKind::List => arg.value_name("TEXT").action(ArgAction::Append),
        OptionKind::Flag => arg
            .value_name("BOOL")
            .value_parser(clap::value_parser!(bool))
            .require_equals(true)
            .num_args(0..=1)
            .default_missing_value("true"),
    }
}

fn get_value(matches: &ArgMatches, field: &OptionField) -> Option<OptionValue> {
    Some(match field.kind {
        OptionKind::Text | OptionKind::Url => OptionValue::Text(matches.get_one(field.name).cloned()?),
        OptionKind::List => OptionValue::List(matches.get_many(field.name)?.cloned().collect()),
        OptionKind::Flag => OptionValue::Flag(*matches.get_one(field.name)?),
    })
}
