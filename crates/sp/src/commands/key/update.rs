//! `sp key update`.

use anyhow::Result;
use sealpoint_client::{OperatorClient, keys};
use serde_json::json;

use crate::context::Context;

pub(super) async fn update_key(context: &Context, name: &str) -> Result<()> {
    let operator = context.authenticate()?.reload()?;
    let contents = &operator.vault().contents;
    contents.key(name)?;
    let update = keys::find_preset_update(name, contents.keys.iter().map(|key| &key.info))?;
    let differences = update.differences.clone();
    let summary: String = differences.iter().map(|difference| format!("\n  {difference}")).collect();
    context.confirm(&format!("The corrected preset changes {name}:{summary}\nApply these changes?"))?;
    let prepared = update.into_change();
    operator.apply_change(prepared.change).await?;
    context.print_result(prepared.message + &summary, json!({"name": name, "differences": differences}));
    Ok(())
}

/// Names the keys that have a preset update, if there are any.
pub(super) fn describe_updates(operator: &OperatorClient) -> Option<String> {
    let updates = keys::list_preset_updates(operator.vault().contents.keys.iter().map(|key| &key.info));
    let names: Vec<_> = updates.iter().map(keys::PresetUpdate::key_name).collect();
    (!names.is_empty()).then(|| {
        format!(
            "\nA corrected preset is available for {}. Review it with `sp key update NAME`.",
            names.join(", ")
        )
    })
}
