//! Deletes the objects that commits have released.

use std::sync::Arc;

use keylane_model::ObjectRef;
use tokio::sync::mpsc;

use crate::context::Context;

pub async fn delete_objects(context: Arc<Context>, mut objects: mpsc::Receiver<ObjectRef>) {
    while let Some(object) = objects.recv().await {
        context
            .retry_until_ok("cannot delete an object", || context.broker.delete_object(object))
            .await;
    }
}
