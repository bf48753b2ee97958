// Only references within the document are followed. Nothing is ever fetched.
#include "runtime/grammar/Document.h"

#include "runtime/grammar/Refusal.h"

#include <charconv>

namespace diecast::grammar {

static std::string withoutPercents(std::string_view text) {
  std::string decoded;
  for (; !text.empty(); text.remove_prefix(1)) {
    uint8_t byte = text[0];
    if (byte == '%' && text.size() >= 3 &&
        std::from_chars(&text[1], text.data() + 3, byte, 16).ptr == text.data() + 3)
      text.remove_prefix(2);
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

Document::Document(const Json &root, std::string name, bool isStrict)
    : root(root), name(std::move(name)), isStrict(isStrict) {
  if (!isSchema(root))
    refuse(this->name, " must be a JSON object");
  if (const Json *uri = member(root, "$schema"); uri && uri->is_string())
    for (int number : {3, 4, 6, 7})
      if (uri->get<std::string>().find(concat("draft-0", number)) != std::string::npos)
        draftNumber = number;
  index(root, {nullptr, &root});
}

void Document::index(const Json &node, Place place) {
  if (const Json *id = member(node, draftNumber <= 4 ? "id" : "$id"); id && id->is_string()) {
    const auto &uri = id->get_ref<const std::string &>();
    if (uri.starts_with('#')) {
      anchors.emplace(std::pair(place.resource, uri.substr(1)), &node);
    } else if (!uri.empty() && (draftNumber > 7 || !member(node, "$ref"))) {
      place.resource = &node;
      identified.emplace(uri.substr(0, uri.find('#')), &node);
    }
  }
  if (const Json *anchor = member(node, "$anchor"); anchor && anchor->is_string())
    anchors.emplace(std::pair(place.resource, anchor->get<std::string>()), &node);
  places.emplace(&node, place);
  for (const Json &child : node)
    if (child.is_structured())
      index(child, {&node, place.resource});
}

std::string Document::pointerTo(const Json &node) const {
  auto place = places.find(&node);
  if (place != places.end() && place->second.parent)
    for (const auto &item : place->second.parent->items())
      if (&item.value() == &node)
        return pointerTo(*place->second.parent) + (Json::json_pointer() / item.key()).to_string();
  return "#";
}

void Document::cannotEnforce(const Json &node, std::string_view keyword,
                             std::string_view reason) const {
  if (isStrict)
    refuse('"', keyword, "\" at ", pointerTo(node), " of ", name, " cannot be enforced",
           reason.empty() ? "" : ": ", reason,
           "; take it out, or ignore it with \"strict\": false or --no-strict");
}

const Json *Document::find(const Json &node, std::string_view keyword, Check isValid) const {
  const Json *value = member(node, keyword);
  if (!value || isValid(*value))
    return value;
  cannotEnforce(node, keyword, "JSON Schema does not allow its value");
  return nullptr;
}

const Json *Document::referenceOf(const Json &node) const {
  const Json *reference = find(node, "$ref", isString);
  if (!reference)
    return nullptr;
  std::string_view uri = reference->get_ref<const std::string &>();
  size_t mark = std::min(uri.find('#'), uri.size());
  std::string fragment = withoutPercents(uri.substr(std::min(mark + 1, uri.size())));
  const Json *target = places.at(&node).resource;
  if (mark != 0) {
    auto found = identified.find(uri.substr(0, mark));
    target = found == identified.end() ? nullptr : found->second;
  }
  if (target && fragment.starts_with('/')) {
    auto pointed = caught([&] { return &target->at(Json::json_pointer(fragment)); });
    target = pointed ? *pointed : nullptr;
  } else if (!fragment.empty()) {
    auto found = anchors.find({target, fragment});
    target = found == anchors.end() ? nullptr : found->second;
  }
  if (target && isSchema(*target))
    return target;
  cannotEnforce(node, "$ref", concat("it names no schema of this document, but ", uri));
  return nullptr;
}

const Pattern *Document::patternOf(const Json &node, std::string_view keyword,
                                   const std::string &text) {
  if (auto found = patterns.find(text); found != patterns.end())
    return &found->second;
  auto parsed = caught([&] { return parsePattern(text); });
  if (parsed)
    return &patterns.emplace(text, std::move(*parsed)).first->second;
  cannotEnforce(node, keyword, parsed.error().message);
  return nullptr;
}

} // namespace diecast::grammar
