// The OpenAPI description as a page. The usual viewers load from a CDN.

import { call, element, table } from "./common.js";

const { paths, components } = await call("/openapi.json");

function fields(schema) {
  const { properties } = components.schemas[(schema.items ?? schema).$ref.split("/").pop()];
  return Object.entries(properties).map(([name, field]) => [name, field.description ?? ""]);
}

for (const [path, methods] of Object.entries(paths)) {
  for (const [method, { description, requestBody, parameters = [], responses }] of Object.entries(methods)) {
    const { 200: success, ...refusals } = responses;
    const form = requestBody ? fields(requestBody.content["multipart/form-data"].schema) : [];
    const inputs = [...form, ...parameters.map((parameter) => [`?${parameter.name}`, parameter.description])];
    const tables = {
      Request: inputs,
      Response: fields(success.content["application/json"].schema),
      Refusal: Object.entries(refusals).map(([status, refusal]) => [status, refusal.description]),
    };
    document.querySelector("main").append(
      element("h2", {}, `${method.toUpperCase()} ${path}`),
      element("p", {}, description),
      element("pre", { className: "card" }, `curl ${requestBody ? "-F file=@image.png " : ""}${location.origin}${path}`),
      ...Object.entries(tables).filter(([, rows]) => rows.length).map(([title, rows]) => table([title, ""], rows)),
    );
  }
}
