//! What the fields of a tuple hold.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value as Json;
use smol_str::SmolStr;

use crate::Failure;

/// The values of a tuple, each converted with [`Value::from`]: `values!["the", 2]`.
#[macro_export]
macro_rules! values {
    ($($value:expr),* $(,)?) => { [$($crate::tuple::Value::from($value)),*] };
}

/// One field of a tuple. It is cheap to clone, and is displayed as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(untagged, from = "Json")]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// Floats are equal if their bits are, so that they can be keys.
    Float(f64),
    /// Up to 23 bytes of text need no allocation.
    Text(#[serde(serialize_with = "serialize_text")] SmolStr),
    /// Binary data.
    Bytes(Arc<[u8]>),
    /// Values in order.
    List(Arc<[Value]>),
    /// Values by name.
    Map(Arc<BTreeMap<String, Value>>),
    /// Any serde type: see [`Value::of`].
    Object(Object),
}

fn serialize_text<S: Serializer>(text: &SmolStr, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(text)
}

impl Value {
    /// Carries any serde type. Rust bolts share the object itself, which is serialized only to be
    /// compared, grouped by, logged, or sent to another language.
    pub fn of<T: Serialize + Send + Sync + 'static>(object: T) -> Self {
        Self::Object(Object(Arc::new(object)))
    }

    /// A copy of the object given to [`Value::of`], or else this value's JSON read as a `T`.
    pub fn to<T: DeserializeOwned + Clone + 'static>(&self) -> Result<T, Failure> {
        match self.as_object::<T>() {
            Some(object) => Ok(object.clone()),
            None => Ok(serde_json::from_value(serde_json::to_value(self)?)?),
        }
    }

    /// The object given to [`Value::of`], if it is a `T`.
    pub fn as_object<T: 'static>(&self) -> Option<&T> {
        if let Self::Object(object) = self { (&*object.0 as &dyn Any).downcast_ref() } else { None }
    }

    /// The text, if this is text.
    #[inline]
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The number, if this is a whole number.
    #[inline]
    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(number) = self { Some(*number) } else { None }
    }

    /// The number, if this is any number.
    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(number) = self { Some(*number) } else { self.as_int().map(|number| number as f64) }
    }

    /// The truth value, if this is one.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(truth) = self { Some(*truth) } else { None }
    }
}

impl PartialEq for Value {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Map(a), Self::Map(b)) => a == b,
            (Self::Object(a), Self::Object(b)) => {
                Arc::ptr_eq(&a.0, &b.0) || a.canonical().is_some_and(|a| Some(a) == b.canonical())
            }
            _ => false,
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => 0u8.hash(state),
            Self::Bool(truth) => truth.hash(state),
            Self::Int(number) => number.hash(state),
            Self::Float(number) => number.to_bits().hash(state),
            Self::Text(text) => text.hash(state),
            Self::Bytes(bytes) => bytes.hash(state),
            Self::List(list) => list.hash(state),
            Self::Map(map) => map.hash(state),
            Self::Object(object) => object.canonical().hash(state),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).unwrap_or_else(|error| format!("<{error}>")))
    }
}

impl From<Json> for Value {
    fn from(json: Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(truth) => truth.into(),
            Json::Number(number) if number.is_f64() => number.as_f64().into(),
            Json::Number(number) => number.as_i64().map_or_else(|| Self::of(number), Self::Int),
            Json::String(text) => text.into(),
            Json::Array(list) => list.into(),
            Json::Object(map) => Self::Map(Arc::new(map.into_iter().map(|(key, json)| (key, json.into())).collect())),
        }
    }
}

macro_rules! convert {
    ($($variant:ident: $($source:ty),+;)+) => { $($(
        impl From<$source> for Value {
            #[inline]
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )+)+ };
}

convert! {
    Bool: bool;
    Int: i32, u32, i64;
    Float: f32, f64;
    Text: &str, String, &String, Arc<str>;
    Bytes: &[u8];
}

impl From<u64> for Value {
    #[inline]
    fn from(number: u64) -> Self {
        i64::try_from(number).map_or_else(|_| Self::of(number), Self::Int)
    }
}

impl From<usize> for Value {
    #[inline]
    fn from(number: usize) -> Self {
        (number as u64).into()
    }
}

impl From<&Value> for Value {
    fn from(value: &Value) -> Self {
        value.clone()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(list: Vec<T>) -> Self {
        Self::List(list.into_iter().map(Into::into).collect())
    }
}

/// A Rust value in a tuple. Two are equal if their JSON is; one that has no JSON equals only itself.
#[derive(Clone)]
pub struct Object(Arc<dyn Carried>);

trait Carried: Any + Send + Sync {
    fn json(&self) -> serde_json::Result<Json>;
}

impl<T: Serialize + Send + Sync + 'static> Carried for T {
    fn json(&self) -> serde_json::Result<Json> {
        serde_json::to_value(self)
    }
}

impl Object {
    fn json(&self) -> serde_json::Result<Json> {
        Carried::json(&*self.0)
    }

    /// Equal hash maps list their keys in different orders.
    fn canonical(&self) -> Option<String> {
        let mut json = self.json().ok()?;
        json.sort_all_objects();
        Some(json.to_string())
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", Value::Object(self.clone()))
    }
}
